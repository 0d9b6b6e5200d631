"""Measured figures in the docs: each goes between `<!-- NAME -->` and `<!-- end -->`."""

import re
import sys
from pathlib import Path

import doubledip
from doubledip.storage.workspace import Workspace
from doubledip.sweep.sweep import Sweep

DOCS = Path(__file__).parents[2] / "docs"


def data_file(data, name):
    return str(Path(data, f"{name}.npz").absolute())


def finished_rows(sweep, data, settings=None):
    """Run a sweep, with cifar10.npz and gtsrb.npz from the folder `data`."""
    files = {f"datasets.{name}": data_file(data, name) for name in ("cifar10", "gtsrb")}
    settings = files | {"resources.cpu": 1} | (settings or {})
    if set(doubledip.run(sweep, overrides=settings)["status"]) != {"finished"}:
        sys.exit("some trials failed; see `doubledip status`")
    return Sweep(sweep, Workspace(), settings).rows()


def interval(metrics, name):
    return f"{metrics[name]:.1f} ({metrics[name + '_low']:.0f}–{metrics[name + '_high']:.0f})"


def table(lines):
    lines = list(lines)
    cells = [lines[0], ["---"] * len(lines[0]), *(line.values() for line in lines)]
    return "\n".join("| " + " | ".join(map(str, each)) + " |" for each in cells)


def write_page(name, **parts):
    def fill(found):
        return f"<!-- {found[1]} -->\n{parts[found[1]]}\n<!-- end -->" if found[1] in parts else found[0]

    text = (DOCS / name).read_text(encoding="utf-8")
    (DOCS / name).write_text(re.sub(r"<!-- (\w+) -->.*?<!-- end -->", fill, text, flags=re.DOTALL), "utf-8")
