"""The files that reading a recording may open."""

from pathlib import Path

from bcimtl.data import bids
from bcimtl.data.event_files import find_event_file

# A renamed header may still name its old companions.
_OF_HEADER = {".vhdr": (".eeg", ".vmrk", ".dat", ".seg"), ".set": (".fdt", ".dat")}


def files_behind(recording: Path) -> list[Path]:
    """The recording itself, its data, marker, label and events files, and its BIDS tables."""
    if recording.is_dir():
        return sorted(path for path in recording.rglob("*") if path.is_file())
    stem, suffix = Path(recording.name.lower().removesuffix(".gz")).stem, recording.suffix.lower()
    siblings = {path.name.lower(): path for path in recording.parent.iterdir()}
    parts = stem.partition("_split-")[0] + "_split-"  # of a large FIF file, as is NAME-1.fif
    found = {
        path
        for name, path in siblings.items()
        if name.startswith((f"{stem}.", f"{stem}-", f"{stem}_labels.", parts))
        or (name.endswith(_OF_HEADER.get(suffix, ())) and Path(name).stem + suffix not in siblings)
    }
    tables = [bids.find_sidecar(recording.absolute(), each) for each in ("events", "channels")]
    found.update(filter(None, [recording, find_event_file(recording), *tables]))
    return sorted(path for path in found if path.is_file())
