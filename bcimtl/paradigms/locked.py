"""Responses that are locked to a known stimulus: SSVEP with phases, and c-VEP."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from bcimtl.data.names import as_text
from bcimtl.data.positions import directions
from bcimtl.data.trials import Signals
from bcimtl.errors import InputError
from bcimtl.features import Waveforms
from bcimtl.features.alignment.exact import ExactAlignment
from bcimtl.features.alignment.matching import Cap
from bcimtl.features.alignment.short import ShortAlignment
from bcimtl.features.base import EpochFeatures, Restriction, Session
from bcimtl.models.response import ResponseModel, Stimuli, StimulusDesign
from bcimtl.models.response.subject import Response
from bcimtl.paradigms.base import InterpretableFeatures, Maps, Paradigm, checked_band
from bcimtl.paradigms.flicker import SteadyState
from bcimtl.paradigms.targets import Target, checked_frame_rate, coded_targets, flickering_targets
from bcimtl.storage import stored

_USUAL_FRAME_RATE = 60.0


@stored("paradigms/samples")
@dataclass(frozen=True)
class Samples(InterpretableFeatures):
    """The aligned samples themselves. They need no reference, as the model learns the noise."""

    standardize = "together"
    needs_usual_channels = True

    axes: Signals
    loudest: float = 3.0  # times the median power, to which a calibration trial is scaled down

    @property
    def cohort_reference(self) -> None:
        return None

    def reduce(self, signals: Signals) -> NDArray:
        return signals.data.astype(np.float32)

    def calibrate(
        self, summaries: NDArray, codes: NDArray, start: None, prior_trials: float
    ) -> tuple[None, NDArray]:
        # Differences weigh the frequencies about as the model does, so a blink counts for little.
        steps = np.diff(summaries) ** 2
        powers = steps.sum(axis=(1, 2)) / np.count_nonzero(steps, axis=(1, 2)).clip(min=1) + 1e-12
        gains = np.minimum(1, self.loudest * np.quantile(powers, 0.5, method="lower") / powers)
        return None, self.apply_reference(summaries * np.sqrt(gains)[:, None, None], None)

    def apply_reference(self, summaries: NDArray, reference: None) -> NDArray:
        return summaries.reshape(len(summaries), -1)

    def restricted(self, picks: NDArray[np.intp], mean: NDArray) -> Restriction:
        """The response model restricts itself, so it needs no map between the features."""
        features = replace(self, axes=self.axes.pick([self.axes.ch_names[i] for i in picks]))
        unused = np.empty(0)
        return Restriction(features, unused, unused, unused, lambda samples: samples[:, picks])

    def describe(self, effects: Response, common: Response, reference: None) -> Maps:
        (times, own), (_, shared) = self._waves(effects), self._waves(common)
        channel = np.sum(shared**2, axis=(0, 2)).argmax()
        waves, n_classes = own[:, channel], len(common.design.stimuli)
        pattern = np.mean(own * waves[:, None], axis=(0, 2)) / (np.sqrt(np.mean(waves**2)) or 1)
        waves = np.broadcast_to(waves, (n_classes, len(times)))
        return {
            "channel": (np.array(self.axes.ch_names), np.tile(pattern, (n_classes, 1))),
            "frequency": (
                np.fft.rfftfreq(len(times), 1 / self.axes.sfreq),
                2 * np.abs(np.fft.rfft(waves, norm="forward")),
            ),
            "time": (times, waves),
        }

    def _waves(self, response: Response) -> tuple[NDArray, NDArray]:
        """The times, and the response to each flicker or to the codes' shortest flash."""
        design, n_times = response.design, self.axes.data.shape[2]
        if (codes := design.stimuli.codes) is None:
            return design.tmin + np.arange(n_times) / design.sfreq, response.evoked(n_times)
        text = " ".join("".join(map(str, code)) for code in codes)
        shortest = min(map(len, re.findall("(?<=0)1+(?=0)", text)), default=1)
        return design.lags, response.to_flash(shortest)[None]


@dataclass(frozen=True)
class LockedParadigm(Paradigm):
    """A paradigm whose settings give each label its stimulus. Its classes are those labels."""

    baseline = "toeplitz-lda"  # It compares waveforms with each class's mean, and so sees phase.
    default_band = (2.0, 55.0)
    description = (
        "It modelled each trial as the known stimulus passed through the person's response, in "
        "noise that was correlated in space and time."
    )
    pattern_meaning = (
        "the part of each channel's response that follows the strongest channel's, in units of "
        "the EEG's usual amplitude"
    )
    pattern_label = "response"

    targets: Mapping[Any, Target] = field(default_factory=dict)  # by label, sorted
    frame_rate: float = _USUAL_FRAME_RATE
    knows_phases: bool = True

    @property
    def labels(self) -> list[Any]:
        return list(self.targets)

    @property
    def need(self) -> str:
        """What makes `highest_needed` necessary, for a message."""
        return f"{self.highest_needed:g} Hz"

    @property
    def stimuli(self) -> Stimuli:
        """The targets as arrays, in the order of their labels."""
        frequencies, phases, codes = zip(*self.targets.values(), strict=True)
        return Stimuli(
            np.array(frequencies),
            np.array(phases) if self.knows_phases else None,
            np.array([list(code) for code in codes], dtype=np.int8) if any(codes) else None,
            self.frame_rate,
        )

    def with_targets(self, targets: Mapping[Any, Target]) -> Self:
        """A copy with these targets. Labels that mix text and numbers all become text."""
        if any(isinstance(label, str) for label in targets):
            named = {as_text(label): each for label, each in targets.items()}
            if len(named) < len(targets):
                raise InputError("A label has two stimuli, one as text and one as a number.")
            targets = named
        return replace(self, targets={label: targets[label] for label in sorted(targets)})

    def plan_alignment(
        self, cap: Cap, parts: Sequence[Signals], sizes: Sequence[int], decimate: bool
    ) -> ExactAlignment:
        parts = [part for part, size in zip(parts, sizes, strict=True) if size]
        alignment = ExactAlignment.covering(cap, parts, self.band, self.highest_needed, self.need)
        clear = [f for f in alignment.mains if all(abs(f - g) > 1 for g in self.frequencies)]
        return replace(alignment, mains=tuple(clear))

    def fit_features(self, sessions: Sequence[Session]) -> Samples:
        return Samples(sessions[0].signals.axes())

    def default_model(self, features: Samples) -> ResponseModel:
        axes = features.axes
        band = self.band[0], axes.sfreq / 2
        # Visual responses are strongest over the occipital pole, but may be anywhere.
        cosines = directions(axes.ch_names, axes.positions) @ directions(["Oz"], None)[0]
        weights = 0.1 + np.nan_to_num(np.exp(3 * (cosines - 1)), nan=0.5)
        return ResponseModel.unfitted(
            StimulusDesign.plan(
                self.stimuli, axes.sfreq, axes.tmin, axes.data.shape[2], band, weights
            )
        )


class _Unlocked(SteadyState):
    """Flicker that is decoded by its power, at any trial length as if it were locked."""

    def plan_alignment(
        self, cap: Cap, parts: Sequence[Signals], sizes: Sequence[int], decimate: bool
    ) -> ShortAlignment:
        return ShortAlignment(**vars(super().plan_alignment(cap, parts, sizes, decimate)))


@dataclass(frozen=True)
class LockedSteadyState(LockedParadigm):
    """SSVEP whose labels have known frequencies, and perhaps phases."""

    name = SteadyState.name
    effect_map = "spectrum"
    stimulus_settings = ("frequencies", "phases", "frame_rate")

    unlocked: SteadyState | None = None  # for trials whose phases turn out to vary

    @classmethod
    def from_settings(cls, band: Any, stimuli: Mapping[str, Any]) -> Self:
        phases, frame_rate = stimuli["phases"], stimuli["frame_rate"]
        targets = flickering_targets(stimuli["frequencies"], phases)
        rates = [each.frequency for each in targets.values() if each.frequency]
        unlocked = _Unlocked.from_settings(band, {"frequencies": rates})
        low, high = unlocked.band
        # A frequency needs some room on either side, as a short trial smears it.
        low, high = min(low, 0.8 * min(rates)), max(high, 1.1 * max(rates))
        if band is None:
            high = max(cls.default_band[1], 2.2 * max(rates))
        return cls(
            (low, high),
            unlocked.frequencies,
            frame_rate=_USUAL_FRAME_RATE if frame_rate is None else checked_frame_rate(frame_rate),
            knows_phases=phases is not None,
            unlocked=unlocked,
        ).with_targets(targets)

    def control_features(self) -> list[EpochFeatures]:
        assert self.unlocked is not None
        return self.unlocked.control_features()


class CodeModulated(LockedParadigm):
    """Code-modulated visual evoked potentials, with a binary code for each target."""

    name = "cvep"
    effect_map = "waveform"
    stimulus_settings = ("codes", "frame_rate")

    @classmethod
    def from_settings(cls, band: Any, stimuli: Mapping[str, Any]) -> Self:
        targets = coded_targets(stimuli["codes"])
        band = cls.default_band if band is None else checked_band(band)
        return cls(band, frame_rate=checked_frame_rate(stimuli["frame_rate"])).with_targets(targets)

    @property
    def period(self) -> float:
        assert self.stimuli.codes is not None
        return self.stimuli.codes.shape[1] / self.frame_rate

    @property
    def highest_needed(self) -> float:
        return self.frame_rate / 2

    @property
    def need(self) -> str:
        return f"a frame_rate of {self.frame_rate:g} frames a second"

    def control_features(self) -> list[EpochFeatures]:
        return [Waveforms()]
