"""BIDS folders: mne-bids finds the recordings and their sidecars."""

from pathlib import Path

import mne

from bcimtl.data.channels import channel_key
from bcimtl.data.names import folded
from bcimtl.data.tables import read_table
from bcimtl.errors import InputError, within

_EXTENSIONS = (".vhdr", ".edf", ".bdf", ".set", ".fif", ".EDF", ".BDF")
_TYPES = {"eeg": "eeg", "trig": "stim", "emg": "emg", "eog": "eog", "heog": "eog", "veog": "eog"}


def is_root(folder: Path) -> bool:
    """Whether a folder is the top of a BIDS data set."""
    return (folder / "dataset_description.json").is_file()


def find_recordings(root: Path) -> dict[Path, dict[str, str]]:
    """Each raw EEG file, with those of subject, session, task and run that its name gives."""
    if not is_root(root):
        raise InputError(f"{root} is no BIDS folder: it has no dataset_description.json.")
    import mne_bids  # slow to import, and few studies need it

    found = mne_bids.find_matching_paths(
        root, datatypes="eeg", suffixes="eeg", extensions=_EXTENSIONS, ignore_nosub=True
    )
    if not found:
        raise InputError(f"There is no EEG recording in {root}.")
    keys = ("subject", "session", "task", "run")
    return {
        Path(each.fpath): {key: each.entities[key] for key in keys if each.entities[key]}
        for each in found
        if each.split in (None, "01")
    }


def find_sidecar(recording: Path, suffix: str) -> Path | None:
    """The `events` or `channels` table that a recording has or inherits, if it is in BIDS."""
    root = next((folder for folder in recording.parents[:4] if is_root(folder)), None)
    if root is None or not recording.name.startswith("sub-"):
        return None
    import mne_bids

    try:
        located = mne_bids.get_bids_path_from_fname(recording, check=False, verbose="error")
    except (KeyError, ValueError):  # not named as BIDS asks, so an ordinary file
        return None
    found = located.update(root=root).find_matching_sidecar(suffix, ".tsv", on_error="ignore")
    return Path(found) if found else None


def apply_channel_table(path: Path, info: mne.Info) -> None:
    """Mark the channels that `channels.tsv` calls bad, and retype those it does not call EEG."""
    with within(path.name):
        table = read_table(path, ["name"])
        names = table.text(table.need("name"), required=True)
        own = {channel_key(name): name for name in info["ch_names"]}
        table.refuse(~names.map(channel_key).isin(own), table.need("name"), "is not in the file")
        names = names.map(lambda name: name if name in info["ch_names"] else own[channel_key(name)])
        if status := table.find("status"):
            bad = names[table.text(status).map(folded) == "bad"]
            info["bads"] = list(dict.fromkeys([*info["bads"], *bad]))
        if kind := table.find("type"):
            kinds = table.text(kind).map(folded).map(_TYPES).fillna("misc")
            types = dict(zip(names, kinds, strict=True))
            info.set_channel_types(types, on_unit_change="ignore", verbose="error")
