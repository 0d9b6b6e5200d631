"""Measured figures in the docs: each goes between `<!-- NAME -->` and `<!-- end -->`."""

import re
from pathlib import Path

DOCS = Path(__file__).parents[2] / "docs"


def interval(metrics, name):
    return f"{metrics[name]:.1f} ({metrics[name + '_low']:.0f}–{metrics[name + '_high']:.0f})"


def table(lines):
    lines = list(lines)
    cells = [lines[0], ["---"] * len(lines[0]), *(line.values() for line in lines)]
    return "\n".join("| " + " | ".join(map(str, each)) + " |" for each in cells)


def write_page(name, **parts):
    def fill(found):
        return f"<!-- {found[1]} -->\n{parts[found[1]]}\n<!-- end -->"

    text = (DOCS / name).read_text(encoding="utf-8")
    (DOCS / name).write_text(re.sub(r"<!-- (\w+) -->.*?<!-- end -->", fill, text, flags=re.DOTALL), "utf-8")
