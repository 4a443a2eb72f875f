"""The code in the README, the manual and the examples runs, and the docstrings are valid."""

import doctest
import inspect
import re
import runpy
import sys
from pathlib import Path

import pytest
from numpydoc.validate import validate

import uproctest as up

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
MAX_MANUAL_WORDS = 18_000
EXAMPLES = sorted(ROOT.glob("examples/*.py"))
IGNORED_NUMPYDOC_CHECKS = {
    "ES01": "A one-line summary is enough for a simple object.",
    "EX01": "Methods and exceptions need no example; another test requires one of each function.",
    "GL01": "The summary starts on the line of the opening quotes, as PEP 257 allows.",
    "SA01": "docs/choosing.md compares the functions, in place of See Also sections.",
}


def list_public_names():
    """Return the names in ``__all__``, their classes' public methods, and the side functions."""
    names = list(up.__all__)
    for name in up.__all__:
        for member, function in inspect.getmembers(getattr(up, name), inspect.isfunction):
            if not member.startswith("_") and function.__module__.startswith("uproctest"):
                names.append(f"{name}.{member}")
    return names


def extract_code_blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.S | re.M)


@pytest.mark.parametrize(
    "page", [p for p in PAGES if extract_code_blocks(p, "python")], ids=lambda p: p.name
)
def test_page_code_runs_and_prints_documented_output(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    namespace = {}
    for block in extract_code_blocks(page, "python"):
        exec(compile(block, page.name, "exec"), namespace)
    printed = " ".join(capsys.readouterr().out.split())
    assert "up" in namespace
    for expected in extract_code_blocks(page, "output"):
        assert " ".join(expected.split()) in printed


@pytest.mark.parametrize("page", PAGES, ids=lambda p: p.name)
def test_relative_links_resolve(page):
    targets = re.findall(r"\]\(([\w./-]+)(?:#[\w-]+)?\)", page.read_text("utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_manual_is_short():
    pages = [page for page in PAGES if page.name != "api.md"]
    assert sum(len(page.read_text("utf-8").split()) for page in pages) <= MAX_MANUAL_WORDS


@pytest.mark.parametrize("name", [n for n in up.__all__ if inspect.isfunction(getattr(up, n))])
def test_public_docstrings_are_complete_and_pass_doctest(name):
    text = inspect.getdoc(getattr(up, name))
    assert {"Parameters", "Returns", "Examples"} <= set(text.splitlines())
    example = doctest.DocTestParser().get_doctest(text, {}, name, None, None)
    assert doctest.DocTestRunner().run(example).failed == 0
    assert f"## `{name}`" in (ROOT / "docs" / "api.md").read_text("utf-8")


@pytest.mark.parametrize("name", list_public_names())
def test_public_docstrings_pass_numpydoc_validation(name):
    errors = validate(f"uproctest.{name}")["errors"]
    assert [error for error in errors if error[0] not in IGNORED_NUMPYDOC_CHECKS] == []


@pytest.mark.parametrize("script", EXAMPLES, ids=lambda p: p.name)
def test_examples_run_and_write_documented_files(script, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", [str(script)])
    description = runpy.run_path(str(script), run_name="__main__")["__doc__"]
    assert capsys.readouterr().out
    for name in re.findall(r"\w+\.(?:png|tex)", description):
        assert (tmp_path / name).stat().st_size
