"""The error rates, power and speed of `Decoder.effects`, and what it finds in real cohorts.

python pipelines/benchmarks/effects.py {errors,power,speed} [--cohorts N] [--only SCENARIO ...]
python pipelines/benchmarks/effects.py {physionet,pictures} [--out FOLDER]

`errors` and `power` measure simulated epochs as `Decoder.fit` does, but skip its model, which
`effects` does not read. `speed` and the real cohorts go through a Decoder.
"""

import argparse
import os
import time
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import matplotlib.pyplot as plt
import mne
import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import stats
from scipy.signal import lfilter
from scipy.spatial.distance import cdist

from bcimtl import Decoder, read_study
from bcimtl.data import Cohort, Signals, load_physionet
from bcimtl.data.datasets.physionet import MOTOR_EPOCHING
from bcimtl.data.positions import montage_at
from bcimtl.effects import Effects, SubjectMaps, estimate_effects
from bcimtl.effects.gathering import gather_maps
from bcimtl.effects.measures import plan_measure
from bcimtl.effects.terms import read_traits
from bcimtl.features import BandPower
from bcimtl.features.alignment.matching import Cap

CAP = Cap.of(mne.channels.make_standard_montage("biosemi16").ch_names)
SFREQ, TIMES = 100.0, np.arange(64) / 100


def bump(channel: str, spread: float, time: float, width: float) -> NDArray:
    """A peak of 1 (n_channels, n_times), with SDs in head radii and in seconds, cut at two SDs."""
    distances = cdist(CAP.directions, CAP.directions[[CAP.names.index(channel)]]) / spread
    squares = distances**2 + ((TIMES - time) / width) ** 2
    return np.exp(-squares / 2) * (squares < 4)


SHAPES = {"broad": bump("Pz", 0.7, 0.35, 0.08), "focal": bump("Pz", 0.1, 0.35, 0.015)}


@dataclass(frozen=True)
class Scenario:
    """A cohort with a covariate, a group of patients and a group of controls, in µV.

    People differ in their numbers of trials, their EEG's amplitude and their own response.
    """

    n_subjects: int = 20
    n_patients: int = 10
    shape: str = "broad"
    common: float = 0.0  # the peak of the difference between the two classes
    slope: float = 0.0  # its change for each unit of the covariate
    difference: float = 0.0  # what patients have more of it than controls
    spread: float = 1.5  # its SD between people
    patients_noise: float = 1.0  # a factor on their noise
    patients_spread: float = 1.0  # and on their variation
    is_skewed: bool = False  # whether the covariate is log-normal, and higher in patients
    missing: float = 0.0  # the share of each subject's channels that is flat
    terms: tuple[str, ...] = ("age", "group")
    is_power: bool = False  # whether the classes differ in power, by so many dB, over 1.5 s

    @property
    def planted(self) -> NDArray:
        """The effect's shape (n_channels, 1, n_times). In power it is the same at all times."""
        shape = SHAPES[self.shape][:, None]
        return shape.max(axis=2, keepdims=True) if self.is_power else shape

    def draw(self, seed: int) -> tuple[SubjectMaps, dict[str, NDArray]]:
        """The maps, and each term's true map for the second class less the first."""
        rng, n, shape = np.random.default_rng(seed), self.n_subjects, self.planted[:, 0]
        n_samples = 150 if self.is_power else len(TIMES)
        is_patient, age = np.arange(n) < self.n_patients, rng.standard_normal(n)
        age = np.exp(age + 0.7 * is_patient) if self.is_skewed else age
        sizes = self.slope * (age - age.mean()) + self.difference * (is_patient - is_patient.mean())
        mixing = np.exp(-cdist(CAP.directions, CAP.directions) / 0.3)
        mixing /= np.linalg.norm(mixing, axis=1, keepdims=True)

        def noise(count: int) -> NDArray:
            white = mixing @ rng.standard_normal((count, len(mixing), n_samples + 10))
            return lfilter([0.6], [1, -0.8], white)[..., 10:]

        cohort = []
        for patient, size in zip(is_patient, self.common + sizes, strict=True):
            codes = np.arange(rng.integers(16, 48)) % 2
            X = 8 * rng.lognormal(0, 0.3) * self.patients_noise**patient * noise(len(codes))
            own = self.spread * rng.standard_normal() * shape + 0.5 * noise(1)[0]
            if self.is_power:  # A person's own change varies over time, and shifts all channels.
                own = own + self.spread * rng.standard_normal() / 2
            change = size * shape + self.patients_spread**patient * own
            X[codes == 1] = X[1::2] * 10 ** (change / 20) if self.is_power else X[1::2] + change
            X[:, rng.random(len(mixing)) < self.missing] = 0
            cohort.append(([Signals(1e-6 * X, SFREQ, CAP.names, 0.0)], codes))
        traits = {
            "covariates": pd.DataFrame({"age": age}),
            "subject_groups": pd.DataFrame({"group": np.where(is_patient, "patient", "control")}),
        }
        kind = ("spectrogram", (8, 30)) if self.is_power else ("waveform", (0, 12))
        measure = plan_measure(*kind, (), cohort[0][0])
        maps = gather_maps(cohort, np.arange(n), np.arange(2), CAP, measure, read_traits(traits))
        truth = {"common": self.common, "age": self.slope, "patient": self.difference}
        return maps, {term: size * self.planted for term, size in truth.items()}

    def run(self, seed: int) -> list[dict]:
        """For each term, what was found, what was covered, and where the clear cells lay."""
        maps, truth = self.draw(seed)
        reference = "control" if "group" in self.terms else None
        effects = estimate_effects(maps, contrast=(1, 0), reference=reference, terms=self.terms)
        rows = []
        for found in effects.maps:
            true, planted = truth[found.term], np.broadcast_to(self.planted, found.value.shape)
            covered = (found.low <= true) & (true <= found.high)
            rows.append(
                {
                    "term": found.term,
                    "clear": found.clear.any(),
                    "found": found.clear[planted > 0].any(),
                    "covered": covered[found.channels].mean(),
                    "peak covered": covered.flat[planted.argmax()],
                    "marked": found.clear.sum(),
                    "inside": found.clear[planted > 0].sum(),
                }
            )
        return rows


UNEQUAL = {"n_patients": 5, "is_skewed": True}
NULLS = {
    "20 people": Scenario(),
    "4 people, no other term": Scenario(4, 2, terms=()),
    "8 people": Scenario(8, 4),
    "5 patients, 3 times as noisy": Scenario(patients_noise=3, patients_spread=3, **UNEQUAL),
    "5 patients, 3 times as varied": Scenario(spread=3, patients_spread=3, **UNEQUAL),
    "common and group effects, a few flat channels": Scenario(
        common=5, difference=4, missing=0.01, **UNEQUAL
    ),
    "common and covariate effects": Scenario(common=5, slope=2, **UNEQUAL),
    "time-frequency": Scenario(spread=0.5, is_power=True),
    "time-frequency, common and group effects": Scenario(
        common=1, difference=1, spread=0.5, is_power=True
    ),
}
PLANTED = {
    "nothing": Scenario(terms=()),
    "nothing, between groups": Scenario(terms=("group",)),
    "broad": Scenario(common=1.5, terms=()),
    "focal": Scenario(common=2.8, shape="focal", terms=()),
    "broad, people vary much": Scenario(common=3.5, spread=6, terms=()),
    "broad, 8 people": Scenario(8, 4, common=2.8, terms=()),
    "broad, between groups": Scenario(difference=3.2, terms=("group",)),
    "focal, between groups": Scenario(difference=6, shape="focal", terms=("group",)),
}


@cache
def adjacency(names: tuple[str, ...]):
    """MNE's neighbours of these channels."""
    info = mne.create_info(list(names), SFREQ, "eeg")
    info.set_montage(montage_at(names, Cap.of(names).directions))
    return mne.channels.find_ch_adjacency(info, "eeg")[0]


def cluster_test(maps: SubjectMaps, is_patient: NDArray | None, n_permutations: int):
    """MNE's two-sided cluster test with its default threshold: p-values, and masks like a map."""
    X = np.moveaxis(maps.means[:, 1] - maps.means[:, 0], 1, -1).astype(float)
    neighbours = mne.stats.combine_adjacency(*X.shape[1:3], adjacency(tuple(maps.ch_names)))
    options = {"n_permutations": n_permutations, "adjacency": neighbours, "out_type": "mask"}
    if is_patient is None:
        _, masks, p_values, _ = mne.stats.permutation_cluster_1samp_test(X, seed=0, **options)
    else:
        threshold = stats.t.ppf(0.975, len(X) - 2)
        _, masks, p_values, _ = mne.stats.permutation_cluster_test(
            [X[is_patient], X[~is_patient]],
            threshold,
            stat_fun=mne.stats.ttest_ind_no_p,
            seed=0,
            **options,
        )
        # Between groups, MNE 1.13 compares clusters of either sign with the permutations' largest
        # positive one. Undoubled, its p-values give about 10% false positives.
        p_values = np.minimum(2 * p_values, 1)
    return p_values, [np.moveaxis(mask.reshape(X.shape[1:]), -1, 0) for mask in masks]


def cluster_row(scenario: Scenario, seed: int) -> dict:
    """As `Scenario.run`, for MNE's test."""
    is_patient = np.arange(scenario.n_subjects) < scenario.n_patients if scenario.terms else None
    p_values, masks = cluster_test(scenario.draw(seed)[0], is_patient, 200)
    planted = scenario.planted > 0
    clear = sum((m for m, p in zip(masks, p_values, strict=True) if p <= 0.05), 0 * planted) > 0
    inside = clear[planted].sum()
    return {"clear": clear.any(), "found": inside > 0, "marked": clear.sum(), "inside": inside}


def errors(n_cohorts: int, only: list[str] | None) -> None:
    """How often each term has a clear cell, and how often its intervals cover the truth, in %."""
    for name in only or NULLS:
        scenario = NULLS[name]
        rows = pd.DataFrame([row for seed in range(n_cohorts) for row in scenario.run(seed)])
        shares = rows.groupby("term", sort=False)[["clear", "covered", "peak covered"]].mean()
        print(f"\n{name}\n{(100 * shares).round(1).T.to_string()}", flush=True)


def power(n_cohorts: int, only: list[str] | None) -> None:
    """How often a planted effect is found, and the share of marked cells that lie in it, in %."""
    for name in only or PLANTED:
        scenario = PLANTED[name]
        methods = {
            "effects": [scenario.run(seed)[-1] for seed in range(n_cohorts)],
            "MNE": [cluster_row(scenario, seed) for seed in range(n_cohorts)],
        }
        for method, rows in methods.items():
            means = pd.DataFrame(rows).mean(numeric_only=True)
            print(
                f"{name}, {method}: any cell {means['clear']:.1%}; found {means['found']:.1%}; "
                f"marks {means['marked']:.1f} cells, {means['inside']:.1f} of them in the effect",
                flush=True,
            )


def speed() -> None:
    """The time of `effects` for 100 subjects of 64 channels, with a covariate and two groups."""
    rng, names = np.random.default_rng(0), mne.channels.make_standard_montage("biosemi64").ch_names
    for paradigm, seconds in ("erp", 1), ("motor-imagery", 3):
        X = rng.standard_normal((100, 8, 64, 128 * seconds), np.float32)
        X[:, 1::2, 20:30] *= 1.3
        X[:, 1::2, 20:30, 40:60] += 0.3
        X[np.arange(100), :, rng.integers(64, size=100)] = 0  # Everyone has a flat channel.
        decoder = Decoder(paradigm, features=BandPower(), sfreq=128, ch_names=names).fit(
            list(X),
            np.arange(800) % 2,
            range(100),
            covariates=pd.DataFrame({"age": rng.uniform(20, 70, 100)}),
            subject_groups={subject: "ab"[subject % 2] for subject in range(100)},
        )
        wall, processor = time.perf_counter(), time.process_time()
        table = decoder.effects()
        print(
            f"{paradigm}: {len(table):,} rows in {time.perf_counter() - wall:.2f} s "
            f"({time.process_time() - processor:.2f} s of processor time); the maps take "
            f"{decoder.subject_maps_.means.nbytes / 1e6:.1f} MB"
        )


def fitted(cohort: Cohort, paradigm: str, **traits) -> Decoder:
    """A Decoder of every subject's trials."""
    trials = [cohort.load(subject) for subject in cohort.subjects]
    labels = [each.table["label"] for each in trials]
    return Decoder(paradigm).fit(trials, labels, list(cohort.subjects), **traits)


def describe(effects: Effects, term: str, p_values: NDArray) -> None:
    """Print a term's findings beside MNE's."""
    print(f"{term}: p = {effects.get(term).p_value:.3f}; MNE's best cluster {min(p_values):.3f}")
    findings = effects.findings().query("term == @term").drop(columns=["term", "class", "meaning"])
    print(findings.round(2).to_string(max_colwidth=60) if len(findings) else "Nothing is clear.")


def physionet(out: Path) -> None:
    """Imagining the left hand less the right, over the motor cortex, under two references."""
    for name, reference in ("recorded", ["recorded"]), ("average", ["average"]):
        epoching = MOTOR_EPOCHING.model_copy(update={"reference": reference})
        decoder = fitted(load_physionet(range(1, 21), epoching=epoching), "motor-imagery")
        effects = decoder.effect_maps(contrast=tuple(decoder.classes_))
        print(f"\n{effects.get().label}, {name} reference")
        describe(effects, "common", cluster_test(decoder.subject_maps_, None, 1000)[0])
        tfr, clear = effects.to_tfr()
        scalp = {"units": "dB", "cbar_fmt": "%.2f"}
        figure, axes = plt.subplots(2, 2, figsize=(9, 7), layout="constrained")
        for channel, own in zip(("C3", "C4"), axes[0], strict=True):
            mask = clear[tfr.ch_names.index(channel)]
            tfr.plot(channel, mask=mask, mask_style="contour", vlim=(-1, 1), axes=own, show=False)
            own.set_title(channel)
        for (low, high), own in zip(((8, 13), (14, 30)), axes[1], strict=True):
            tfr.plot_topomap(fmin=low, fmax=high, vlim=(-0.5, 0.5), axes=own, show=False, **scalp)
            own.set_title(f"{low} to {high} Hz")
            means = tfr.get_data(["C3", "C4"], fmin=low, fmax=high).mean(axis=(1, 2))
            print(f"{low} to {high} Hz: C3 {means[0]:+.2f} dB, C4 {means[1]:+.2f} dB")
        figure.savefig(out / f"physionet-{name}.png", dpi=80)


def pictures(out: Path) -> None:
    """Mismatch less match, and both together, in the alcoholic and the control group."""
    folder = Path(os.environ["BCIMTL_DATA"]) / "picture_matching"
    groups = pd.read_csv(folder / "participants.tsv", sep="\t", index_col=0)["group"]
    study = read_study(Path(__file__).parents[1] / "picture_matching.toml", with_models=False)
    decoder = fitted(study.cohort, "erp", subject_groups=groups)
    maps, is_alcoholic = decoder.subject_maps_, (groups[decoder.subjects_] == "alcoholic").values
    effects = decoder.effect_maps(contrast=("mismatch", "match"), reference="control")
    describe(effects, "common", cluster_test(maps, None, 1000)[0])
    describe(effects, "alcoholic", cluster_test(maps, is_alcoholic, 1000)[0])
    print("\nThe mean of the two classes")
    both = decoder.effect_maps(contrast={"match": 0.5, "mismatch": 0.5}, reference="control")
    negated = replace(maps, means=maps.means * np.array([-0.5, 0.5])[:, None, None, None])
    describe(both, "alcoholic", cluster_test(negated, is_alcoholic, 1000)[0])
    shown = {"common": (effects, "common"), "groups": (effects, "alcoholic")}
    for name, (own, term) in (shown | {"groups-both": (both, "alcoholic")}).items():
        evoked, clear = own.to_evoked(term)
        figure = evoked.plot_joint(show=False, title=evoked.comment)
        figure.savefig(out / f"pictures-{name}.png", dpi=80)
        figure = evoked.plot_topomap([0.27, 0.33, 0.39], mask=clear, show=False)
        figure.savefig(out / f"pictures-{name}-clear.png", dpi=80)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["errors", "power", "speed", "physionet", "pictures"])
    parser.add_argument("--cohorts", type=int, default=500)
    parser.add_argument("--only", nargs="+", choices=[*NULLS, *PLANTED], metavar="SCENARIO")
    parser.add_argument("--out", type=Path, default=Path(), help="the folder for figures")
    arguments = parser.parse_args()
    mne.set_log_level("error")
    parts = {
        "errors": lambda: errors(arguments.cohorts, arguments.only),
        "power": lambda: power(arguments.cohorts, arguments.only),
        "speed": speed,
        "physionet": lambda: physionet(arguments.out),
        "pictures": lambda: pictures(arguments.out),
    }
    parts[arguments.part]()


if __name__ == "__main__":
    main()
