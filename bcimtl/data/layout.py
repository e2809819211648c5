"""The channels, rate and reference that unlike recordings can agree on."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from bcimtl.data.channels import channel_key
from bcimtl.errors import InputError, listing

AVERAGE = "average"


@dataclass(frozen=True)
class Layout:
    """What epochs must share before their features can be compared."""

    ch_names: tuple[str, ...]
    sfreq: float
    reference: str = ""  # "average", channel names, or "" if the samples do not tell


def common_layout(layouts: Sequence[Layout], interpolate: bool) -> Layout | None:
    """The layout to bring all of these to, or None if they agree already.

    That is the lowest rate; the channels that all have, or that half have if the others can
    `interpolate` them; and the average reference, if the references differ.
    """
    channel_sets = [frozenset(map(channel_key, each.ch_names)) for each in layouts]
    rates = [each.sfreq for each in layouts]
    references = {each.reference for each in layouts}
    if len(set(channel_sets)) == len(references) == 1 and max(rates) <= min(rates) * (1 + 1e-6):
        return None
    counts = Counter(key for keys in channel_sets for key in keys)
    fullest_first = sorted(layouts, key=lambda each: -len(each.ch_names))
    names: dict[str, str] = {}
    for name in (name for each in fullest_first for name in each.ch_names):
        names.setdefault(channel_key(name), name)
    needed = len(layouts) / 2 if interpolate else len(layouts)
    kept = tuple(name for key, name in names.items() if counts[key] >= needed)
    if 2 * len(kept) < (fewest := min(map(len, channel_sets))):
        raise InputError(
            f"Only {len(kept)} channels are present and good throughout, of at least {fewest} in "
            f"each recording; compare {listing(fullest_first[0].ch_names, 6)} with "
            f"{listing(fullest_first[-1].ch_names, 6)}. Set channels, or "
            'missing_channels = "interpolate".'
        )
    return Layout(kept, min(rates), references.pop() if len(references) == 1 else AVERAGE)
