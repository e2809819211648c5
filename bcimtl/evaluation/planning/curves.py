"""The result of `plan_cohort`: learning curves over people and trials, and what each gains."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

_LEVEL = 0.9
_CONTRAST = "people - trials"


@dataclass(frozen=True, repr=False, eq=False)
class CohortPlan:
    """A new person's balanced accuracy, by the cohort's people and their trials.

    Intervals are 90% t intervals over the pilot's subjects. Print it for a summary in sentences.
    """

    scores: pd.DataFrame  # `subject`, `n_subjects`, `n_trials` and `accuracy`
    calibration: int | None  # the new person's own trials; None for as many as `n_trials`
    chance: float

    @property
    def curves(self) -> pd.DataFrame:
        """The mean `accuracy`, from `low` to `high`, for each `n_subjects` and `n_trials`."""
        return _means(self._by_size, "accuracy").clip(0, 1).reset_index()

    @property
    def gains(self) -> pd.DataFrame:
        """What the last step in "people" and in "trials" gained for each doubling.

        Each is measured at the other's largest size. The row "people - trials" is their paired
        difference, which is positive if a recording hour is better spent on more people.
        """
        scores, steps = self._by_size, {}
        largest = scores.columns[-1]
        for axis, name in enumerate(("people", "trials")):
            if len(sizes := sorted(scores.columns.unique(axis))) > 1:
                before = (sizes[-2], largest[1]) if axis == 0 else (largest[0], sizes[-2])
                steps[name] = (scores[largest] - scores[before]) / np.log2(sizes[-1] / sizes[-2])
        if len(steps) == 2:
            steps[_CONTRAST] = steps["people"] - steps["trials"]
        return _means(pd.DataFrame(steps, scores.index), "gain").rename_axis("more")

    def plot(self, ax: Any = None) -> Any:
        """Draw both curves against the trials recorded in all, and return the Matplotlib axes."""
        import matplotlib.pyplot as plt  # Importing it chooses a backend.

        ax, curves = ax or plt.subplots(layout="constrained")[1], self.curves
        lines = (
            ("n_subjects", "n_trials", "More people, with {} trials each", 6),
            ("n_trials", "n_subjects", "More trials each, with {} people", -13),
        )
        for varied, fixed, label, offset in lines:
            own = curves[curves[fixed] == (most := curves[fixed].max())]
            mean, low, high = 100 * own[["accuracy", "low", "high"]].to_numpy().T
            (line,) = ax.plot(totals := own[varied] * most, mean, "o-", label=label.format(most))
            ax.fill_between(totals, low, high, color=line.get_color(), alpha=0.12, linewidth=0)
            style = {"textcoords": "offset points", "ha": "center", "color": line.get_color()}
            for size, *point in zip(own[varied], totals, mean, strict=True):
                ax.annotate(size, point, (0, offset), **style)
        ax.axhline(100 * self.chance, color="grey", linestyle=":", label="Chance")
        ax.set(xlabel="Trials in the whole cohort", xlim=(0, None))
        ax.set_ylabel("A new person's balanced accuracy, % (90% interval)")
        ax.legend()
        return ax

    def __repr__(self) -> str:
        own = "n_trials" if self.calibration is None else self.calibration
        lines = [
            f"A new person's balanced accuracy, after {own} of their own trials:",
            self.curves.round(3).to_string(index=False),
        ]
        gains = 100 * self.gains
        for name, (gain, low, high) in gains.drop(_CONTRAST, errors="ignore").iterrows():
            lines.append(
                f"The last doubling of {name} gained {gain:z.1f} points "
                f"(90% interval {low:z.1f} to {high:z.1f})."
            )
        if _CONTRAST in gains.index:
            _, low, high = gains.loc[_CONTRAST]
            better = "people" if low > 0 else "trials" if high < 0 else None
            unclear = "This pilot cannot tell which gains more."
            lines.append(f"More {better} gained clearly more." if better else unclear)
        return "\n".join(lines)

    @property
    def _by_size(self) -> pd.DataFrame:
        """A row for each subject, and a column for each pair of sizes, in rising order."""
        sizes = ["n_subjects", "n_trials"]
        table = self.scores.pivot(index="subject", columns=sizes, values="accuracy")
        return table.sort_index(axis=1)


def _means(values: pd.DataFrame, name: str) -> pd.DataFrame:
    """Each column's mean over the subjects, with its t interval."""
    mean, margin = values.mean(), stats.t.ppf((1 + _LEVEL) / 2, len(values) - 1) * values.sem()
    return pd.DataFrame({name: mean, "low": mean - margin, "high": mean + margin})
