"""The manual's examples run, and every public name is documented."""

import inspect
import re
from pathlib import Path
from pkgutil import resolve_name

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
EXAMPLE = re.compile(r"(<!-- needs data -->\s*)?^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)


def examples(page):
    """The page's Python blocks that need neither a download nor the reader's own files."""
    return [code for mark, code in EXAMPLE.findall(page.read_text(encoding="utf-8")) if not mark]


@pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("page", [p for p in PAGES if examples(p)], ids=lambda page: page.name)
def test_a_pages_examples_run_in_order(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "example"}
    for code in examples(page):
        exec(compile(code, page.name, "exec"), names)


@pytest.mark.parametrize("package", ["", ".data", ".signal", ".features", ".report"])
def test_every_public_name_and_method_has_a_docstring(package):
    module, missing = resolve_name("bcimtl" + package), []
    for name in module.__all__:
        member = getattr(module, name)
        parts = {name: member}
        if inspect.isclass(member):
            parts |= {
                f"{name}.{method}": function
                for method, function in inspect.getmembers(member, inspect.isroutine)
                if method[0] != "_"
                and str(getattr(function, "__module__", "")).startswith("bcimtl")
            }
        missing += [label for label, part in parts.items() if not inspect.getdoc(part)]
    assert not missing
