"""The developer pages name only code that exists, and each class has a name of its own."""

import ast
import re
from collections import Counter
from functools import cache
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PACKAGE = ROOT / "src" / "uproctest"


@cache
def list_definitions(directory):
    """Return the name and the node type of each function, class and assigned variable."""
    return [
        (node.id if isinstance(node, ast.Name) else node.name, type(node))
        for path in (ROOT / directory).rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text("utf-8")))
        if isinstance(node, ast.FunctionDef | ast.ClassDef)
        or (isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store))
    ]


@pytest.mark.parametrize("page", ["code.md", "formulas.md"])
def test_names_and_paths_in_page_exist(page):
    text = re.sub(r"^```.*?^```", "", (ROOT / "docs" / page).read_text("utf-8"), flags=re.S | re.M)
    defined = {name for name, _ in list_definitions("src") + list_definitions("benchmarks")}
    names = set(re.findall(r"`(\w+)`", text))
    assert len(names) > 10
    assert names - defined == set()
    roots = (ROOT, ROOT / "benchmarks", PACKAGE, PACKAGE / "kernels")
    paths = re.findall(r"`([\w/]+(?:\.py|\.json|/))`", text)
    assert [path for path in paths if not any((root / path).exists() for root in roots)] == []


def test_class_names_are_unique():
    counts = Counter(
        name.lstrip("_")
        for directory in ("src", "tests", "benchmarks")
        for name, node_type in list_definitions(directory)
        if node_type is ast.ClassDef
    )
    assert [name for name, count in counts.items() if count > 1] == []
