"""One row's attacks: how members and non-members scored, and the ROC curves."""

import math
from collections.abc import Mapping
from itertools import cycle
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, NullLocator

from doubledip.reporting.drawing import COLOURS, MUTED, WIDTH, legend, shorten

SIDES = {"members": COLOURS[3], "nonmembers": COLOURS[0]}
PANELS_ACROSS = 2


def distributions(attacks: Mapping[str, Any]) -> Figure:
    across = min(len(attacks), PANELS_ACROSS)
    down = math.ceil(len(attacks) / across)
    figure = Figure(figsize=(WIDTH, 0.5 + 1.6 * down))
    for place, (name, attack) in enumerate(attacks.items(), 1):
        axes = figure.add_subplot(down, across, place)
        _draw_histogram(axes, attack["histogram"])
        axes.set_title(shorten(name, 16))
        if (place - 1) % across == 0:
            axes.set_ylabel("Share (%)")
    legend(figure, list(zip(figure.axes[0].patches, ["training images", "other images"], strict=False)))
    return figure


def _draw_histogram(axes: Axes, histogram: Mapping[str, Any]) -> None:
    """Outliers, such as records whose label never flipped, stand in a bar apart at either end."""
    edges = histogram["edges"]
    step = edges[1] - edges[0]
    ticks = MaxNLocator(2).tick_values(edges[0], edges[-1])
    labels = {tick: f"{tick + 0:.3g}" for tick in ticks if edges[0] <= tick <= edges[-1]}
    shares = {side: [100 * count / sum(histogram[side]) for count in histogram[side]] for side in SIDES}
    for side, colour in SIDES.items():
        axes.stairs(shares[side][1:-1], edges, fill=True, color=colour, alpha=0.5)
    gap = (edges[-1] - edges[0]) / 2.5
    for end, place, label in ((0, edges[0] - gap, "less"), (-1, edges[-1] + gap, "more")):
        if any(heights := [shares[side][end] for side in SIDES]):
            axes.bar([place, place], heights, step, color=list(SIDES.values()), alpha=0.5)
            labels[place] = label
    axes.set_xticks(list(labels), list(labels.values()))
    axes.yaxis.set_major_locator(MaxNLocator(4))
    axes.set_xlabel("score, logarithmic" if histogram["log"] else "score")
    axes.grid(False)


def roc_curves(attacks: Mapping[str, Any]) -> Figure:
    """On logarithmic axes, since the harm lies in the few records that an attack is sure of."""
    figure = Figure(figsize=(WIDTH, 3.1 + 0.1 * len(attacks)))
    axes = figure.subplots()
    handles = []
    for (name, attack), colour in zip(attacks.items(), cycle(COLOURS)):
        fpr, tpr = ([100 * rate for rate in attack["roc"][axis]] for axis in ("fpr", "tpr"))
        dashes = "-" if attack["label_only"] else "--"
        handles.append((axes.plot(fpr, tpr, color=colour, ls=dashes, lw=1.4)[0], shorten(name, 20)))
    least = min(10, *(100 * attack["roc"]["fpr"][0] for attack in attacks.values()))
    handles.append((axes.plot([least, 100], [least, 100], color=MUTED, ls=":", lw=1)[0], "coin toss"))
    axes.set(xscale="log", yscale="log", xlim=(least, 100), ylim=(least, 110))
    axes.set(xlabel="False alarms (%)", ylabel="Training images found (%)")
    ticks = [10.0**power for power in range(math.ceil(math.log10(least)), 3)]
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_ticks(ticks, [f"{tick:g}" for tick in ticks])
        axis.set_minor_locator(NullLocator())
    legend(figure, handles)
    return figure
