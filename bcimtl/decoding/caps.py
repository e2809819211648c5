"""Sorting a cohort's subjects by their caps, so that a small cap never cuts a larger one.

Each cap gets a pipeline of its own, which learns from everyone who has most of its channels.
"""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bcimtl.data.channels import channel_key, tidy
from bcimtl.data.positions import directions
from bcimtl.data.trials import Signals
from bcimtl.decoding.inputs import EpochSets
from bcimtl.errors import InputError, listing
from bcimtl.features.alignment.matching import Cap, channel_keys

_COVERED = 0.7  # of a cap's channels, which a subject needs to teach its pipeline
_RARE = 0.1  # of the subjects; a cap or channel that fewer have is not worth learning


class CapGroup(NamedTuple):
    """A cap, and the subjects who cover it."""

    cap: Cap
    members: NDArray[np.intp]


def group_by_cap(
    epochs: EpochSets, owners: NDArray, codes: NDArray, ids: NDArray
) -> list[CapGroup]:
    """The cohort's caps from the largest down, until every subject is in a group."""
    worn = _worn_caps(epochs, owners)
    distinct = {(tuple(part.ch_names), str(part.positions)): part for part in worn}
    groups, placed = [], np.zeros(len(worn), dtype=bool)
    largest_first = sorted(distinct.values(), key=lambda part: -len(part.ch_names))
    for accept_rare in False, True:
        for anchor in largest_first:
            if placed[[list(part.ch_names) == list(anchor.ch_names) for part in worn]].all():
                continue
            cap = _cap_of(anchor)
            shares = np.array([len(cap.match(part).pairs) for part in worn]) / len(cap.names)
            covers = shares >= _COVERED
            if not accept_rare and _is_rare(covers.sum(), len(worn)):
                continue
            if not set(codes[covers[owners]]) >= set(codes[codes >= 0]):
                covers = shares > 0  # Every pipeline must know every class.
            own = [part for part, new in zip(worn, covers & ~placed, strict=True) if new]
            members = [part for part, inside in zip(worn, covers, strict=True) if inside]
            groups.append(CapGroup(_usual_cap(cap, own, members), np.flatnonzero(covers)))
            placed |= covers
    for name, part in zip(ids, worn, strict=True):
        if not groups[0].cap.match(part).pairs:
            raise InputError(
                f"Subject {name} shares no channel with the others, by name or by position. They "
                f"have {listing(part.ch_names)}, and the others {listing(groups[0].cap.names)}. "
                "Rename the channels, or set a montage."
            )
    return groups


def without_flat(part: Signals, varying: NDArray[np.bool_]) -> Signals:
    """The axes of the channels that vary in any trial, or of all if none does.

    An array cannot leave out the channels that a person lacks, so it holds zeros for them.
    """
    names = [name for name, own in zip(part.ch_names, varying.T, strict=True) if own.any()]
    return part.axes().pick(names or part.ch_names)


def _worn_caps(epochs: EpochSets, owners: NDArray) -> list[Signals]:
    """The axes of each subject's recording that has most channels."""
    worn: dict[int, Signals] = {}
    by_part = np.split(owners, np.cumsum(epochs.sizes)[:-1])
    for axes, varying, own in zip(epochs.axes, epochs.varying, by_part, strict=True):
        for owner in np.unique(own):
            part = without_flat(axes, varying[own == owner])
            worn[owner] = max(worn.get(owner, part), part, key=lambda each: len(each.ch_names))
    return [worn[owner] for owner in sorted(worn)]


def _is_rare(count: int, n_subjects: int) -> bool:
    return 3 * count < n_subjects and count < max(2, _RARE * n_subjects)


def _cap_of(part: Signals) -> Cap:
    keys = zip(channel_keys(part.ch_names), part.ch_names, strict=True)
    names = [tidy(name) if key == channel_key(name) else name for key, name in keys]
    return Cap(names, directions(part.ch_names, part.positions))


def _usual_cap(cap: Cap, own: Sequence[Signals], members: Sequence[Signals]) -> Cap:
    """The cap without its rare channels, and with those that were bad in its first wearer.

    `own` are the members who are in no earlier group.
    """
    counts = Counter(name for part in members for name in cap.match(part).pairs)
    places = {
        name: direction
        for name, direction in zip(cap.names, cap.directions, strict=True)
        if not _is_rare(counts[name], len(members))
    }
    further: Counter[str] = Counter()
    for part in own:
        if (match := cap.match(part)).unused and not match.by_position:
            other = _cap_of(part)
            for index in map(part.ch_names.index, match.unused):
                further[name := other.names[index]] += 1
                if 2 * further[name] >= len(own) > 1:
                    places[name] = other.directions[index]
    return Cap(list(places), np.array(list(places.values())))
