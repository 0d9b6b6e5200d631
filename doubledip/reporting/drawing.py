"""The look of the plots, and their way into the page and into files."""

import io
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from markupsafe import Markup
from matplotlib import style
from matplotlib.figure import Figure, SubFigure

#: Inches. A phone shows this at nearly its true size, and a laptop shows several side by side.
WIDTH = 3.7
INK, MUTED = "#1c2430", "#7b8594"
OUTCOME_COLOURS = {"pass": "#0f6f50", "fail": "#b4381f", "undecided": "#b07a00"}
#: Hues that colour-blind readers can tell apart.
COLOURS = ("#0072b2", "#e69f00", "#009e73", "#d55e00", "#cc79a7", "#56b4e9", "#6b4fa0", "#8c8c8c")
FIGURE_FORMATS = ("svg", "pdf")
#: The longest entry with which a legend still has two columns.
SHORT_ENTRY = 20

_STYLE = {
    # Users' names are text: a $ in one must not start a formula.
    "text.parse_math": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "doubledip",
    "pdf.fonttype": 42,
    "font.size": 9,
    "figure.constrained_layout.use": True,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": MUTED,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.titlelocation": "left",
    "axes.titlesize": 9.5,
    "axes.titleweight": "bold",
    "grid.color": "#edf0f3",
    "legend.frameon": False,
    "legend.fontsize": 9,
    "text.color": INK,
}


@contextmanager
def report_style() -> Iterator[None]:
    with style.context(["default", _STYLE]), warnings.catch_warnings():
        # The browser draws the text, with fonts that have the glyphs which matplotlib's lack.
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        yield


@dataclass(frozen=True)
class Gallery:
    """Turns figures into inline SVG, and saves each in `folder` if there is one."""

    folder: Path | None
    format: str

    def show(self, name: str, figure: Figure | None) -> Markup | None:
        if figure is None:
            return None
        if self.folder is not None:
            self.folder.mkdir(parents=True, exist_ok=True)
            figure.savefig(self.folder / f"{name}.{self.format}")
        svg = io.StringIO()
        figure.savefig(svg, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
        # Matplotlib has escaped the text. What precedes the element is the prologue of an XML file.
        return Markup("<svg" + svg.getvalue().partition("<svg")[2])


def legend(figure: Figure | SubFigure, entries: Sequence[tuple[Any, str]]) -> None:
    """A legend below the axes, where it hides nothing."""
    handles, labels = [handle for handle, _ in entries], [shorten(label) for _, label in entries]
    columns = 2 if max(map(len, labels)) <= SHORT_ENTRY else 1
    figure.legend(handles, labels, loc="outside lower center", ncols=columns, columnspacing=1)


def shorten(text: str, width: int = 40) -> str:
    text = "".join(character if character.isprintable() else " " for character in text)
    return text if len(text) <= width else f"{text[: width // 2]}…{text[1 - width // 2 :]}"
