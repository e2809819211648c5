"""MkDocs hooks: take in the README and the data cards, and write the reference from the code."""

import inspect
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import typer
from mkdocs.structure.files import File
from typer.cli import get_docs_for_click

from bcimtl.cli import app
from bcimtl.data import Epoching
from bcimtl.data.stimuli import StimulusSettings
from bcimtl.evaluation import registry as kinds
from bcimtl.evaluation.sources import SOURCES
from bcimtl.evaluation.splitting.protocol import Protocol

ROOT = Path(__file__).parents[1]
PUBLIC = ("bcimtl", "bcimtl.data", "bcimtl.signal", "bcimtl.features", "bcimtl.report")


def on_files(files: Any, config: Any) -> Any:
    """Links between the folders of the repository become links within the site."""
    pages = {"index.md": ROOT / "README.md", "changelog.md": ROOT / "CHANGELOG.md"}
    pages |= {f"datasets/{card.name}": card for card in sorted(ROOT.glob("datasets/*.md"))}
    for name, path in pages.items():
        text = (
            path.read_text(encoding="utf-8").replace("](docs/", "](").replace("](../docs/", "](../")
        )
        files.append(File.generated(config, name, content=text))
    return files


def on_page_markdown(markdown: str, page: Any, **_: Any) -> str:
    """Replace each `<!-- generated: NAME -->` with that part of the reference."""
    parts = {"commands": _commands, "settings": _settings, "api": _api}
    markdown = re.sub(r"<!-- generated: (\w+) -->", lambda m: "\n".join(parts[m[1]]()), markdown)
    return markdown.replace("](../datasets/", "](datasets/")


def _commands() -> Iterator[str]:
    group = typer.main.get_command(app)
    for name, command in group.commands.items():
        context = typer.Context(command)
        yield get_docs_for_click(
            obj=command, ctx=context, indent=1, name=name, call_prefix="bcimtl"
        )


def _settings() -> Iterator[str]:
    tables = {f'[data] source = "{name}"': source for name, source in SOURCES.items()}
    others = {"[epochs]": Epoching, "[stimuli]": StimulusSettings, "[evaluation]": Protocol}
    for title, settings in (tables | others).items():
        fields = settings.model_fields.items()
        yield from _table(title, {n: ... if f.is_required() else f.default for n, f in fields})
    for kind, home in kinds.FEATURE_KINDS.items():
        yield from _table(f'[features] kind = "{kind}"', _parameters(home))
    for kind in kinds.PARADIGMS:
        settings = ("band", *kinds.PARADIGMS[kind].stimulus_settings)
        yield from _table(f'[features] kind = "{kind}"', dict.fromkeys(settings))
    for kind, home in (kinds.model_kinds("classification") | kinds.REGRESSION_BASELINES).items():
        yield from _table(f'[models.NAME] kind = "{kind}"', _parameters(home))


def _parameters(home: Any) -> dict[str, Any]:
    parameters = inspect.signature(resolve_name(home) if isinstance(home, str) else home).parameters
    return {
        name: ... if parameter.default is parameter.empty else parameter.default
        for name, parameter in parameters.items()
        if name not in kinds.NOT_IN_TABLES
    }


def _table(title: str, defaults: Mapping[str, Any]) -> Iterator[str]:
    yield f"\n## `{title}`\n"
    yield "| Setting | Default |\n|---|---|" if defaults else "It has no settings."
    for name, default in defaults.items():
        shown = "required" if default is ... else "unset" if default is None else f"`{default!r}`"
        yield f"| `{name}` | {shown} |"


def _api() -> Iterator[str]:
    seen = set()
    for package in map(resolve_name, PUBLIC):
        yield f"\n## `{package.__name__}`\n"
        for name in sorted(package.__all__):
            if (member := getattr(package, name)) not in seen:
                seen.add(member)
                yield f"::: {member.__module__}.{member.__qualname__}\n"
