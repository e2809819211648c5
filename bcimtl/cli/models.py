"""The commands that make and use model files."""

from pathlib import Path
from typing import Annotated

import typer

from bcimtl.cli.errors import reporting_errors
from bcimtl.commands.imports import lasting_imports

app = typer.Typer()

Model = Annotated[
    Path,
    typer.Argument(
        metavar="MODEL", help="A model file, or left-right-imagery for the pretrained one."
    ),
]
Data = Annotated[list[Path], typer.Argument(metavar="DATA", help="Recordings, or one study file.")]
Subject = Annotated[
    str | None, typer.Option(metavar="ID", help="Whose trials these are, in the study or model.")
]
Session = Annotated[
    str | None, typer.Option(metavar="ID", help="Their session.", show_default="the latest")
]
Runs = Annotated[
    list[str] | None, typer.Option("--run", metavar="ID", help="Of a study, only this run; repeat.")
]
Events = Annotated[
    list[str] | None,
    typer.Option(
        "--event",
        metavar="EVENT=CLASS",
        help="An event that starts a trial, with its class if that is known; repeat.",
        show_default="as in fit and adapt",
    ),
]
Label = Annotated[
    str | None, typer.Option(metavar="CLASS", help="The one class or number of whole recordings.")
]
Target = Annotated[
    str | None,
    typer.Option(
        metavar="COLUMN",
        help="For a model of numbers, their column in the events table or metadata.",
        show_default="as in fit",
    ),
]
Frequencies = Annotated[
    list[str] | None,
    typer.Option(
        metavar="SHARES",
        help="How often to expect each class: balanced, or as in target=1,other=5.",
        show_default="as in the cohort or the model",
    ),
]


@app.command()
def fit(
    study: Annotated[Path, typer.Argument(metavar="STUDY.toml", help="Describes the cohort.")],
    out: Annotated[Path, typer.Option(metavar="FILE", help="The model file.")] = Path(
        "cohort.bcimtl"
    ),
    paradigm: Annotated[
        str | None,
        typer.Option(
            help="motor-imagery, erp, ssvep, cvep or mental-task.",
            show_default="the study's Decoder's",
        ),
    ] = None,
    frequencies: Annotated[
        list[float] | None,
        typer.Option("--frequency", metavar="HZ", help="A flicker rate, for SSVEP; repeat."),
    ] = None,
    exclude: Annotated[
        list[str] | None, typer.Option(metavar="ID", help="A subject to leave out; repeat.")
    ] = None,
    class_frequencies: Frequencies = None,
) -> None:
    """Fit a Decoder on a study's subjects, and write it to a model file."""
    with lasting_imports():
        from bcimtl.commands import decoding

    with reporting_errors():
        lines = decoding.fit(
            study, out, paradigm, frequencies, exclude or [], class_frequencies or []
        )
    typer.echo("\n".join(lines))


@app.command()
def adapt(
    model: Model,
    data: Annotated[
        list[Path] | None,
        typer.Argument(metavar="DATA", help="Calibration recordings, or one study file."),
    ] = None,
    out: Annotated[Path, typer.Option(metavar="FILE", help="The new model file.")] = Path(
        "person.bcimtl"
    ),
    subject: Subject = None,
    session: Session = None,
    runs: Runs = None,
    events: Events = None,
    label: Label = None,
    target: Target = None,
    class_frequencies: Frequencies = None,
) -> None:
    """Calibrate a model file on one person's trials, and write their personal model file."""
    with lasting_imports():
        from bcimtl.commands import decoding
        from bcimtl.commands.selection import TrialSelection

    with reporting_errors():
        chosen = TrialSelection(
            data or [], subject, session, runs or [], events or [], label, target
        )
        lines = decoding.adapt(model, chosen, out, class_frequencies or [])
    typer.echo("\n".join(lines))


@app.command()
def predict(
    model: Model,
    data: Data,
    out: Annotated[Path, typer.Option(metavar="FILE", help="The table.")] = Path(
        "probabilities.csv"
    ),
    subject: Subject = None,
    session: Session = None,
    runs: Runs = None,
    events: Events = None,
    label: Label = None,
    target: Target = None,
    seconds: Annotated[
        float | None,
        typer.Option(
            help="Decode only this much of each SSVEP or c-VEP trial.", show_default="all"
        ),
    ] = None,
) -> None:
    """Write each trial's class probabilities, or its predicted number, to a CSV file."""
    with lasting_imports():
        from bcimtl.commands import decoding
        from bcimtl.commands.selection import TrialSelection

    with reporting_errors():
        chosen = TrialSelection(data, subject, session, runs or [], events or [], label, target)
        lines = decoding.predict(model, chosen, out, seconds)
    typer.echo("\n".join(lines))


@app.command()
def replay(
    model: Model,
    data: Data,
    out: Annotated[Path, typer.Option(metavar="FILE", help="The table.")] = Path("replay.csv"),
    labels: Annotated[
        str,
        typer.Option(
            metavar="none|all|N",
            help="Whose labels to reveal once decoded: N is the first trials, or selections.",
        ),
    ] = "none",
    confidence: Annotated[
        float | None,
        typer.Option(
            help="Stop a selection, or an SSVEP or c-VEP trial, at this probability.",
            show_default="never",
        ),
    ] = None,
    groups: Annotated[
        list[str] | None,
        typer.Option(
            "--stimulus-group",
            metavar="1,2,3",
            help="A speller's stimuli of which one is attended, such as its rows; repeat.",
            show_default="all, or two halves",
        ),
    ] = None,
    subject: Subject = None,
    session: Session = None,
    runs: Runs = None,
    events: Events = None,
    label: Label = None,
) -> None:
    """Decode trials in order as if they were live, learning from each, and write a CSV file."""
    with lasting_imports():
        from bcimtl.commands import decoding
        from bcimtl.commands.replay import ReplayOptions
        from bcimtl.commands.selection import TrialSelection

    with reporting_errors():
        chosen = TrialSelection(data, subject, session, runs or [], events or [], label)
        options = ReplayOptions(labels.strip(), confidence, groups or [])
        lines = decoding.predict(model, chosen, out, replay=options)
    typer.echo("\n".join(lines))
