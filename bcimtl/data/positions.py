"""Where electrodes lie on the head: from a recording's own montage, or else from their names."""

from collections.abc import Mapping, Sequence
from functools import cache

import mne
import numpy as np
from numpy.typing import NDArray
from scipy.spatial.transform import Rotation

from bcimtl.data.channels import MONTAGE, channel_key, has_montage

Positions = Mapping[str, tuple[float, ...]]
"""The x, y and z of each channel that has a position, in metres in MNE's head coordinates."""

# Caps whose channels are numbered. Smaller caps come first, since their names recur in larger ones.
_NUMBERED_CAPS = (
    *(f"GSN-HydroCel-{size}" for size in ("32", "65_1.0", "129", "257")),
    *(f"biosemi{size}" for size in (32, 64, 128, 160, 256)),
)
_LEAST_SHARE = 0.7  # of a numbered cap's names that must be there to recognise it
_HEAD_CENTRE = np.array([0, 0.01, 0.04])  # metres
_HEAD_RADIUS = 0.095
# MNE draws some caps on a sphere, with Cz on top. On its standard head, Cz lies further forward.
_SPHERE_CENTRE = np.array([0, 0, 0.04015])
_SPHERE_TO_HEAD = Rotation.from_euler("x", -10, degrees=True).as_matrix()


def montage_of(info: mne.Info, picks: Sequence[int], names: Sequence[str]) -> Positions | None:
    """The positions of the picked channels under these names, if the recording has any."""
    places = (info["chs"][pick]["loc"][:3] for pick in picks)
    return {
        name: tuple(place.tolist())
        for name, place in zip(names, places, strict=True)
        if np.isfinite(place).all() and place.any()
    } or None


def directions(names: Sequence[str], own: Positions | None = None) -> NDArray:
    """Unit vectors (n_channels, 3) from the head's centre to the electrodes; NaN where unknown."""
    standard, own = _standard_cap(tuple(names)), own or {}
    places = [own.get(name, standard.get(channel_key(name), (np.nan,) * 3)) for name in names]
    points = np.reshape(places, (-1, 3))
    vectors, radii = points - _HEAD_CENTRE, np.linalg.norm(points - _SPHERE_CENTRE, axis=1)
    if len(radii := radii[np.isfinite(radii)]) > 1 and np.ptp(radii) < 1e-4:
        vectors = (points - _SPHERE_CENTRE) @ _SPHERE_TO_HEAD.T
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def montage_at(names: Sequence[str], vectors: NDArray) -> mne.channels.DigMontage | None:
    """The channels that have `directions`, on the sphere that MNE's scalp maps draw as the head."""
    points = dict(zip(names, _HEAD_RADIUS * vectors @ _SPHERE_TO_HEAD, strict=True))
    placed = {name: point for name, point in points.items() if np.isfinite(point).all()}
    return mne.channels.make_dig_montage(placed, coord_frame="head") if placed else None


@cache
def _standard_cap(names: tuple[str, ...]) -> Positions:
    """The positions, by `channel_key`, of the cap that these names belong to."""
    if has_montage(names):
        return _positions(MONTAGE)
    keys = set(map(channel_key, names))
    if len(keys) < _LEAST_SHARE * 32:
        return {}
    # The cap that explains most names wins, so a few other channels do no harm.
    best = max(map(_positions, _NUMBERED_CAPS), key=lambda cap: len(keys & cap.keys()))
    return best if len(keys & best.keys()) >= _LEAST_SHARE * len(best) else {}


@cache
def _positions(kind: str) -> Positions:
    montage = mne.channels.make_standard_montage(kind)
    places = mne.transforms.apply_trans(
        mne.channels.compute_native_head_t(montage, verbose="error"),
        list(montage.get_positions()["ch_pos"].values()),
    )
    names = montage.ch_names
    if kind in ("biosemi32", "biosemi64"):
        # MNE lists these by their sites, in the order of the pins A1 to A32 and B1 to B32.
        names = [f"{'AB'[pin // 32]}{pin % 32 + 1}" for pin in range(len(names))]
    return {channel_key(name): tuple(place) for name, place in zip(names, places, strict=True)}
