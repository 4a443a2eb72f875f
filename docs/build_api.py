"""Write api.md from the signatures and docstrings of the public names."""

import inspect
import re
import textwrap
from collections.abc import Callable
from pathlib import Path
from typing import Any

import griffe
import griffe2md

import uproctest
from uproctest._utils import docstrings
from uproctest.api import parameter_docs

INTRODUCTION = """# API reference

`import uproctest as up`. `make api` builds this page from the docstrings. Each signature lists all
the options that its function accepts. Those that several functions share are described once, here;
`help()` shows a function's complete text, and [References](references.md) lists the sources.

## Shared parameters
"""
CONFIG = griffe2md.default_config | {
    "docstring_section_style": "list",
    "heading_level": 2,
    "show_root_full_path": False,
    "show_object_full_path": False,
    "show_root_members_full_path": False,
    "show_if_no_docstring": False,
    "show_bases": False,
    "merge_init_into_class": False,
    "signature_crossrefs": False,
    "summary": False,
    "filters": ["!^_"],
}
SHARED_ENTRIES = docstrings.parse_entries(parameter_docs.SHARED_ENTRIES)


def copy_runtime_values(target: griffe.Function, function: Callable[..., Any]) -> list[str]:
    """Copy the docstring and the defaults, which griffe cannot evaluate, from ``function``.

    The references and the shared entries are omitted, and the names of those entries returned.
    """
    text = inspect.getdoc(function)
    text = re.sub(r"References\n-+\n.*?(?=Examples\n)", "", text, flags=re.S)
    shared_names = []
    for name, (type_text, description) in docstrings.parse_entries(text).items():
        if name in SHARED_ENTRIES and description == SHARED_ENTRIES[name][1]:
            text = text.replace(f"\n{name} : {type_text}\n{description}", "")
            shared_names.append(name)
    target.docstring = griffe.Docstring(text, parser="numpy")
    for name, parameter in inspect.signature(function).parameters.items():
        if parameter.default is not parameter.empty:
            target.parameters[name].default = repr(parameter.default)
    return shared_names


def render_section(package: griffe.Module, name: str) -> str:
    value, shared_names = getattr(uproctest, name), []
    if inspect.isfunction(value):
        shared_names = copy_runtime_values(package[name].final_target, value)
    elif inspect.ismodule(value):
        for member_name, member in package[name].functions.items():
            if member.is_public:
                copy_runtime_values(member, getattr(value, member_name))
    for target in (package[name], *package[name].members.values()):
        if target.is_public and target.docstring:
            target.docstring.parent = None  # with a parent, griffe parses "a, b or c" as a tuple
    text = griffe2md.render_object_docs(package[name], CONFIG)
    text = re.sub(r"\[([^][]+)\]\(#[^)]*\)", r"\1", text)  # cross-references need a site
    if shared_names:
        names = ", ".join(f"`{name}`" for name in shared_names)
        note = f"\n- {names} – See [Shared parameters](#shared-parameters).\n\n**Returns:**"
        text = re.sub(r"\n+\*\*Returns:\*\*", note, text, count=1)
    return re.sub(r"```python\n(.*)", format_signature_block, text)


def format_signature_block(match: re.Match[str]) -> str:
    """Wrap a signature, and label it as text: the tests run every block that is labeled python."""
    return "```text\n" + textwrap.fill(match[1], 100, subsequent_indent="    ")


def render_shared_parameters() -> str:
    return "".join(
        f"- **{name}** (<code>{type_text.strip('{}')}</code>) – {textwrap.dedent(description)}\n"
        for name, (type_text, description) in SHARED_ENTRIES.items()
    )


if __name__ == "__main__":
    package = griffe.load("uproctest", docstring_parser="numpy")
    functions_first = sorted(uproctest.__all__, key=lambda n: (n[0].isupper(), n != "test_shape"))
    sections = [render_section(package, name) for name in functions_first]
    page = "\n".join([INTRODUCTION, render_shared_parameters(), *sections])
    Path(__file__).with_name("api.md").write_text(page, "utf-8")
