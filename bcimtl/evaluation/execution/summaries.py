"""Reducing one subject to what a study needs, and caching them in that form."""

import hashlib
import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bcimtl.data import Cohort, Signals, Trials
from bcimtl.data.channels import KINDS, artefact_kind, channel_key
from bcimtl.data.duplicates import Fingerprint
from bcimtl.data.layout import SignalLayout
from bcimtl.errors import InputError, within
from bcimtl.evaluation.digests import digest
from bcimtl.evaluation.execution.cache import Cache, Entry
from bcimtl.evaluation.execution.epoch_store import EpochStore
from bcimtl.evaluation.execution.inputs import FeatureStage, in_windows
from bcimtl.evaluation.software import file_digest
from bcimtl.evaluation.splitting.protocol import Protocol


@dataclass(frozen=True)
class SubjectOutline:
    """A subject's trials without their samples."""

    table: pd.DataFrame
    axes: Signals
    reference: str
    notes: tuple[str, ...]
    fingerprints: dict[str, Fingerprint]  # by recording
    hashes: list[str]  # of each trial's samples
    is_flat: NDArray[np.bool_]
    sites: dict[str, list[str]]  # the channels of each kind of artefact

    @classmethod
    def of(cls, trials: Trials) -> Self:
        """Describe loaded trials."""
        names = [*trials.ch_names, *(trials.extra.ch_names if trials.extra else ())]
        return cls(
            trials.table,
            trials.axes(),
            trials.reference,
            trials.notes,
            {name: each for name, each in trials.fingerprints.items() if each is not None},
            [hashlib.sha256(epoch.tobytes()).hexdigest() for epoch in trials.data],
            (trials.data == trials.data[..., :1]).all(axis=(1, 2)),
            {
                k: sorted((n for n in names if artefact_kind(n) == k), key=channel_key)
                for k in KINDS
            },
        )

    @property
    def layout(self) -> SignalLayout:
        """The channels, rate and reference."""
        return SignalLayout(tuple(self.axes.ch_names), self.axes.sfreq, self.reference)

    def as_entry(self) -> Entry:
        """Encode the outline for a cache."""
        axes = self.axes
        described = [
            self.table.to_dict("list"),
            [axes.data.shape, float(axes.sfreq), list(axes.ch_names), float(axes.tmin)],
            axes.positions and {k: tuple(map(float, at)) for k, at in axes.positions.items()},
            self.reference,
            self.notes,
            {name: [each.kind, each.values.tolist()] for name, each in self.fingerprints.items()},
            self.hashes,
            self.is_flat.tolist(),
            self.sites,
        ]
        return {"json": np.array(json.dumps(described).encode())}

    @classmethod
    def from_entry(cls, entry: Entry) -> Self:
        """Decode an outline from a cache."""
        table, (shape, *axes), places, reference, notes, prints, hashes, is_flat, sites = (
            json.loads(entry["json"].item())
        )
        prints = {name: Fingerprint(tuple(kind), np.array(v)) for name, (kind, v) in prints.items()}
        described = reference, tuple(notes), prints, hashes, np.array(is_flat), sites
        positions = places and {name: tuple(at) for name, at in places.items()}
        signals = Signals(np.empty(shape), *axes, positions=positions)
        return cls(pd.DataFrame(table), signals, *described)


@dataclass(frozen=True)
class Summariser:
    """Runs the per-trial stage of features. An `optional` one that fails gives an empty array."""

    required: Sequence[FeatureStage]
    optional: Sequence[FeatureStage]
    protocol: Protocol
    cache: Cache
    store: EpochStore | None = None  # where to keep the epochs, if a Decoder needs them

    @property
    def stages(self) -> dict[str, FeatureStage]:
        """Every stage, by its key."""
        return {stage.key: stage for stage in (*self.optional, *self.required)}

    def __call__(
        self, cohort: Cohort, subject: str, order: Sequence[str] | None
    ) -> tuple[SubjectOutline, dict[str, NDArray]]:
        """A subject's outline, and their summaries by the stages' keys.

        If their channels are those in `order`, they are put in that order.
        """
        stages = self.stages
        trials, outline, summaries = None, None, {}
        if not self.cache or (content := _files_digest(cohort, subject)) is None:
            trials = self._load(cohort, subject, order)
            outline = SubjectOutline.of(trials)
            content = digest(outline.as_entry(), trials.extra) if self.cache else ""
        key = digest(content, order, self.protocol.window, self.protocol.step)
        if outline is None and (entry := self.cache.get(key)):
            outline = SubjectOutline.from_entry(entry)
        for name in stages:
            if entry := self.cache.get(key + name):
                summaries[name] = entry["summary"]
        required = {stage.key for stage in self.required}
        todo = [
            n for n in stages if n not in summaries or (n in required and not len(summaries[n]))
        ]
        if outline is not None and not todo:
            return outline, summaries

        if trials is None or outline is None:
            trials = self._load(cohort, subject, order)
            outline = SubjectOutline.of(trials)
            self.cache.put(key, outline.as_entry())
        for name in todo:
            summaries[name] = np.empty(0)
            with within("Features") if name in required else suppress(InputError):
                summaries[name] = self._summary(stages[name], trials, outline)
            if not stages[name].keeps_epochs:  # A cache holds no recordings.
                self.cache.put(key + name, {"summary": summaries[name]})
        return outline, summaries

    def _load(self, cohort: Cohort, subject: str, order: Sequence[str] | None) -> Trials:
        trials = cohort.load(subject)
        if self.store:
            self.store.put(subject, trials)
        return _in_order(trials, order)

    def _summary(self, stage: FeatureStage, trials: Trials, outline: SubjectOutline) -> NDArray:
        signals: Signals = trials
        if stage.site:
            if not (names := outline.sites[stage.site]):
                return np.empty(0)
            parts = filter(None, (trials, trials.extra))
            traces = {n: part.data[:, i] for part in parts for i, n in enumerate(part.ch_names)}
            data = np.stack([traces[name] for name in names], axis=1)
            signals = replace(outline.axes, data=data, ch_names=names)
        return stage.feature.reduce(in_windows(signals, self.protocol))


def _files_digest(cohort: Cohort, subject: str) -> str | None:
    # What cannot be read is left to the loader, which lists every problem.
    with suppress(InputError, OSError):
        if recipe := cohort.recipe(subject):
            settings, files = recipe
            return digest(settings, [(file.name, file_digest(file)) for file in files])
    return None


def _in_order(trials: Trials, order: Sequence[str] | None) -> Trials:
    same = order and sorted(map(channel_key, trials.ch_names)) == sorted(map(channel_key, order))
    return trials.pick(order) if order and same else trials
