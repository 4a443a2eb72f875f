"""Print a benchmark's tables and, with ``--write``, insert them into the manual."""

import argparse
import re
import sys
from pathlib import Path

DOCS_DIRECTORY = Path(__file__).parent.parent / "docs"
ABRIDGED_ROW_COUNT = 4


def build_parser(description, table_names=()):
    parser = argparse.ArgumentParser(description=description)
    if table_names:
        parser.add_argument(
            "tables", nargs="*", help=f"any of {', '.join(table_names)}; by default all"
        )
    parser.add_argument("--write", action="store_true", help="put the tables in docs/")
    return parser


def format_markdown_table(headers, rows):
    lines = [["", *headers], ["---", *["--:"] * len(headers)]]
    lines += [[name, *cells] for name, cells in rows.items()]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def format_rate(value):
    return f"{value:.3f}".removeprefix("0")


def abridge_table(text, end):
    """Keep the "highest" or "lowest" rows of the sorted table that ends ``text``."""
    note, table = text.rsplit("\n\n", 1)
    header, rule, *rows = table.splitlines()
    kept = (rows if end == "highest" else rows[::-1])[:ABRIDGED_ROW_COUNT]
    return "\n".join([f"{note} The {end} of {len(rows)} designs:\n", header, rule, *kept])


def publish_table(name, title, text, write, flags="", kept_end=None):
    """Print a table. If ``write``, replace it between its markers or append it in docs/figures/.

    With ``kept_end``, the manual gets only the rows that `abridge_table` keeps.
    """
    script = Path(sys.argv[0])
    key = f"{script.name} {name}".strip()
    start_marker, end_marker = f"<!-- {key} -->", f"<!-- end of {key} -->"
    command = " ".join(f"python benchmarks/{key} {flags}".split())
    heading = f"### {title}\n\n`{command}`."
    print(f"\n{heading} {text}", flush=True)
    if not write:
        return
    text = abridge_table(text, kept_end) if kept_end else text
    block = f"{start_marker}\n{heading} {text}\n{end_marker}"
    default_page = DOCS_DIRECTORY / "figures" / f"{script.stem}.md"
    page = next(
        (p for p in DOCS_DIRECTORY.rglob("*.md") if start_marker in p.read_text("utf-8")),
        default_page,
    )
    if not page.exists():
        page.parent.mkdir(exist_ok=True)
        summary = sys.modules["__main__"].__doc__.partition("\n")[0]
        page.write_text(f"# Tables of `benchmarks/{script.name}`\n\n{summary}\n", "utf-8")
    old_text = page.read_text("utf-8")
    new_text, replacement_count = re.subn(
        f"{re.escape(start_marker)}.*?{re.escape(end_marker)}",
        lambda _: block,
        old_text,
        flags=re.S,
    )
    page.write_text(new_text if replacement_count else f"{old_text}\n{block}\n", "utf-8")
