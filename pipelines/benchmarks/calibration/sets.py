"""The benchmark's study files, and the variants of them that the options ask for."""

import re
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from bcimtl import Decoder, OverlayClassifier, read_study
from bcimtl.evaluation.study_file import Study

SMALL_CAPS = {
    "imagery": ("C3", "C4", "Cz"),
    "ssvep": ("O1", "O2", "Oz"),
    "speller": ("Pz", "Oz", "Cz"),
    "pictures": ("Pz", "Oz", "Cz"),
    "muse": ("TP9", "TP10", "AF7"),
}
"""Each study file's name, and the channels of a small cap in the order that they are added."""

DECODER, OVERLAY = "decoder", "decoder-overlay"


def study_of(
    name: str, n_channels: int | None = None, overlay: bool = False, whole_cap: bool = False
) -> Study:
    """A study file, on a small or the whole cap if asked, and perhaps with an overlay Decoder."""
    study = read_study(Path(__file__).with_name(f"{name}.toml"))
    if n_channels or whole_cap:
        cap = "[epochs]\n" + f"channels = {list(SMALL_CAPS[name][:n_channels])}\n" * (not whole_cap)
        text = re.sub(r"channels = \[[^]]*\]", "", study.text).replace("[epochs]\n", cap)
        with TemporaryDirectory() as folder:
            Path(folder, "study.toml").write_text(text, encoding="utf-8")
            study = read_study(Path(folder, "study.toml"))
    if overlay:
        settings = study.models[DECODER].get_params(deep=False) | {"model": OverlayClassifier()}
        study = replace(study, models=study.models | {OVERLAY: Decoder(**settings)})
    return study
