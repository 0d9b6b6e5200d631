"""The plots that compare settings on one dataset: the paper's Figures 2 to 5."""

from collections.abc import Sequence
from itertools import cycle

from matplotlib import colormaps
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from doubledip.pipeline.rows import grouped, varying
from doubledip.reporting.drawing import COLOURS, GOOD, INK, MUTED, WIDTH, legend, shorten
from doubledip.reporting.pooling import Mean, Setting, pareto_front, sigma_label

#: The most points that get error bars, bars in the stage plot, lines in a panel and backbones side by side.
MOST_BARS, MOST_MODELS, MOST_LINES, MOST_BACKBONES = 24, 14, 8, 4
ACC = "Accuracy (%)"
ASR = {"weights": "ASR with the weights (%)", "labels": "Label-only ASR (%)"}
MARKERS = {"NTL": "^", "NTL and Stage 2": "v", "Stage 1": "o", "Stages 1 and 2": "s"}


def _differences(settings: Sequence[Setting], *ignored: str) -> set[str]:
    return set(varying([setting.rows[0] for setting in settings])).difference(ignored)


def plane(settings: Sequence[Setting], winner: Setting | None, max_asr: float) -> Figure:
    """Accuracy against ASR, with the Pareto front numbered from its most accurate end."""
    figure = Figure(figsize=(WIDTH, 4.2))
    axes = figure.subplots()
    front = pareto_front(settings)
    handles = _draw_settings(axes, settings)
    barred = settings if len(settings) <= MOST_BARS else front
    acc, asr = [each.acc.value for each in barred], [each.asr.value for each in barred]
    axes.errorbar(acc, asr, _errors([each.asr for each in barred]), ls="", color=MUTED, lw=0.8, alpha=0.6)
    corners = [each.acc.value for each in front], [each.asr.value for each in front]
    handles.append((axes.plot(*corners, color=INK, lw=1, drawstyle="steps-post")[0], "Pareto front"))
    for number, point in enumerate(zip(*corners, strict=True), 1):
        axes.annotate(str(number), point, (5, -11), textcoords="offset points", weight="bold")
    handles.append((axes.axhline(max_asr, color=GOOD, ls="--", lw=1), f"bound, {max_asr:g}"))
    axes.axhline(50, color=MUTED, ls=":", lw=1)
    if winner:
        ring = axes.plot(winner.acc.value, winner.asr.value, "o", ms=14, mfc="none", mec=GOOD, mew=1.8)
        handles.append((ring[0], "the answer"))
    axes.set(xlabel=ACC, ylabel=ASR[settings[0].rows[0].access])
    legend(axes, handles)
    return figure


def _draw_settings(axes: Axes, settings: Sequence[Setting]) -> list[tuple[Artist, str]]:
    """A colour for each defense and a marker for each stage. Returns the legend's entries."""
    colours = dict(zip(grouped(settings, _defense), cycle(COLOURS)))
    for (defense, stage), points in grouped(settings, lambda each: (_defense(each), _stage(each))).items():
        acc, asr = [each.acc.value for each in points], [each.asr.value for each in points]
        axes.plot(acc, asr, MARKERS[stage], color=colours[defense], ms=6.5, mec="white", mew=0.6, zorder=3)
    entries: list[tuple[Artist, str]] = [(Patch(color=colour), name) for name, colour in colours.items()]
    return entries + [
        (axes.plot([], MARKERS[name], color=MUTED)[0], name) for name in grouped(settings, _stage)
    ]


def stages(settings: Sequence[Setting]) -> Figure | None:
    """Each trained model before and after smoothing; the most accurate models when there are many."""
    models = [
        sigmas
        for sigmas in grouped(settings, lambda each: each.key("sigma")).values()
        if len(sigmas) > 1 or _smoothed(sigmas[0])
    ]
    if not models:
        return None
    models = _most_accurate(models, MOST_MODELS)
    by_sigma = grouped(
        [(place, each) for place, model in enumerate(models) for each in model],
        lambda item: item[1].params["sigma"],
    )
    order = sorted(by_sigma, key=lambda sigma: (isinstance(sigma, str), sigma))
    figure = Figure(figsize=(WIDTH, 1.2 + len(models) * min(0.2 + 0.09 * len(order), 0.8)))
    left, right = figure.subplots(1, 2, sharey=True)
    handles = []
    for index, sigma in enumerate(order):
        places = [place + 0.7 * ((index + 0.5) / len(order) - 0.5) for place, _ in by_sigma[sigma]]
        colour = (
            COLOURS[0] if sigma == 0 else colormaps["summer"](0.65 * (index - 1) / max(len(order) - 2, 1))
        )
        for axes, metric in ((left, "asr"), (right, "acc")):
            means = [each.required(metric) for _, each in by_sigma[sigma]]
            values = [mean.value for mean in means]
            bars = axes.errorbar(values, places, xerr=_errors(means), fmt="o", ms=4, lw=1, color=colour)
        handles.append((bars, "Stage 1" if sigma == 0 else f"Stages 1 and 2, {sigma_label(sigma)}"))
    shown = _differences([model[0] for model in models], "sigma") or {"frozen", "defense"}
    left.set_yticks(range(len(models)), [shorten(model[0].label(shown)) for model in models])
    left.axvline(50, color=MUTED, ls=":", lw=1)
    left.set(xlabel=ASR["labels"], ylim=(len(models) - 0.5, -0.5))
    right.set(xlabel=ACC)
    legend(right, handles)
    return figure


def frozen_layers(settings: Sequence[Setting]) -> Figure | None:
    """ASR and accuracy against the number of frozen layers: a pair of panels for each backbone."""
    curves = [
        curve
        for curve in grouped(settings, lambda each: each.key("frozen")).values()
        if len({each.rows[0].frozen_count for each in curve}) > 1
    ]
    backbones = list(grouped(curves, lambda curve: curve[0].params.get("backbone")).items())[:MOST_BACKBONES]
    if not backbones:
        return None
    figure = Figure(figsize=(WIDTH, 2.8 * len(backbones)))
    for (left, right), (backbone, lines) in zip(
        figure.subplots(len(backbones), 2, squeeze=False), backbones, strict=True
    ):
        _draw_depths(left, right, _most_accurate(lines, MOST_LINES))
        left.set_title(shorten(str(backbone)))
    return figure


def _draw_depths(left: Axes, right: Axes, curves: Sequence[Sequence[Setting]]) -> None:
    counts = {each.rows[0].frozen_count for curve in curves for each in curve}
    depths = sorted(count for count in counts if count is not None)
    scratch = depths[0] - max(0.18 * (depths[-1] - depths[0]), 1)
    shown = _differences([curve[0] for curve in curves], "frozen")
    handles = []
    for curve, colour in zip(curves, cycle(COLOURS)):
        at = {scratch if (count := each.rows[0].frozen_count) is None else count: each for each in curve}
        places = sorted(at)
        for axes, metric in ((left, "asr"), (right, "acc")):
            means = [getattr(at[place], metric) for place in places]
            values = [mean.value for mean in means]
            errors = _errors(means) if len(curves) <= 3 else None
            bars = axes.errorbar(places, values, errors, fmt="o", ms=4, lw=0.8, color=colour)
            # Training from scratch is no depth, so the line does not reach it.
            axes.plot(places[scratch in at :], values[scratch in at :], color=colour, lw=1.4)
        handles.append((bars, curve[0].label(shown)))
    ticks = {float(depth): str(depth) for depth in depths[:: len(depths) // 9 + 1]}
    ticks |= {scratch: "NTL"} if None in counts else {}
    for axes, name in ((left, ASR[curves[0][0].rows[0].access]), (right, ACC)):
        axes.set_xticks(list(ticks), list(ticks.values()))
        axes.set(xlabel="Frozen layers", ylabel=name)
    left.axhline(50, color=MUTED, ls=":", lw=1)
    if shown:
        legend(right, handles)


def _smoothed(setting: Setting) -> bool:
    return setting.params.get("sigma", 0) != 0


def _stage(setting: Setting) -> str:
    if setting.params.get("frozen") == "scratch":
        return "NTL and Stage 2" if _smoothed(setting) else "NTL"
    return "Stages 1 and 2" if _smoothed(setting) else "Stage 1"


def _defense(setting: Setting) -> str:
    name = str(setting.params.get("defense", "none")).partition("(")[0]
    return "no defense" if name == "none" else name


def _most_accurate(groups: Sequence[list[Setting]], count: int) -> list[list[Setting]]:
    """The groups with the most accurate settings, in their original order."""
    best = sorted(range(len(groups)), key=lambda index: -max(each.acc.value for each in groups[index]))
    return [groups[index] for index in sorted(best[:count])]


def _errors(means: Sequence[Mean]) -> list[list[float]]:
    return [[mean.value - mean.low for mean in means], [mean.high - mean.value for mean in means]]
