"""A cohort's epochs for `fit`, which goes through them several times."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from bcimtl.data import Cohort, Signals
from bcimtl.evaluation.execution.epoch_store import EpochStore, SubjectEpochs
from bcimtl.evaluation.splitting.protocol import Protocol

_MOST_BYTES = 128 << 20  # in memory


class KeptEpochs(Sequence[Signals]):
    """The first subjects stay in memory and the others in `folder`, so each is filtered once."""

    def __init__(self, cohort: Cohort, folder: Path) -> None:
        self._store, self._n_bytes = EpochStore(cohort, Protocol(), folder), 0
        self._items: list[Signals | SubjectEpochs] = []

    def add(self, subject: str, signals: Signals) -> None:
        """Make a subject's trials the next item."""
        self._n_bytes += signals.data.nbytes
        if self._n_bytes <= _MOST_BYTES:
            self._items.append(signals)
        else:
            self._store.put(subject, signals)
            self._items.append(self._store.get(subject, np.arange(len(signals.data))))

    def __len__(self) -> int:
        return len(self._items)

    def __getitem__(self, index: Any) -> Any:
        item = self._items[index]
        return item.load() if isinstance(item, SubjectEpochs) else item
