"""Complete the Parameters section of a numpydoc docstring from shared descriptions."""

import inspect
import re
from collections.abc import Callable
from typing import Any

# The optional Parameters section, which directly precedes the required Returns section.
_SECTION_PATTERN = re.compile(r"^(?:Parameters\n-+\n((?:.+\n)+)\n)?(?=Returns\n-)", re.M)
_ENTRY_PATTERN = re.compile(r"^(\w+) : (.+)\n((?: +.+\n?)+)", re.M)


def document_parameters[F: Callable[..., Any]](shared_entries: str) -> Callable[[F], F]:
    """Return a decorator that documents every parameter, in the signature's order.

    A parameter takes its entry from the function's own Parameters section, or else from
    ``shared_entries``, which has the same format. Its default is read from the signature. The
    decorator changes only ``__doc__``.
    """

    def complete_docstring(function: F) -> F:
        if function.__doc__ is None:  # python -OO
            return function
        sections = _SECTION_PATTERN.split(function.__doc__, maxsplit=1)
        if len(sections) == 1:
            raise ValueError(f"the docstring of {function.__name__} must have a Returns section")
        summary, own_entries, later_sections = sections
        entries = parse_entries(shared_entries) | parse_entries(own_entries or "")
        section = "\n".join(
            _format_entry(parameter, *entries[name])
            for name, parameter in inspect.signature(function).parameters.items()
        )
        function.__doc__ = f"{summary}Parameters\n----------\n{section}\n\n{later_sections}"
        return function

    return complete_docstring


def parse_entries(text: str) -> dict[str, tuple[str, str]]:
    """Map the name of each ``name : type`` entry to its type and its indented description."""
    return {
        name: (type_text, description.rstrip())
        for name, type_text, description in _ENTRY_PATTERN.findall(text)
    }


def _format_entry(parameter: inspect.Parameter, type_text: str, description: str) -> str:
    if parameter.default is None:
        type_text += ", optional"
    elif parameter.default is not parameter.empty:
        type_text += f", default {parameter.default!r}".replace("'", '"')
    return f"{parameter.name} : {type_text}\n{description}"
