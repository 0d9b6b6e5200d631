"""The plots that compare settings on one dataset: the paper's Figures 2 to 5."""

from collections.abc import Mapping, Sequence
from itertools import cycle

from matplotlib import colormaps
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from doubledip.pipeline.findings import missing_attacks
from doubledip.pipeline.rows import grouped
from doubledip.reporting.drawing import COLOURS, INK, MUTED, OUTCOME_COLOURS, WIDTH, legend, shorten
from doubledip.reporting.naming import describe, named_params
from doubledip.reporting.pooling import Mean, Setting, pareto_front
from doubledip.reporting.standings import Standing
from doubledip.reporting.verdict import Answer

Standings = Mapping[Setting, Standing]

#: The most points that all get bars and numbers, models in the noise plot, lines in a panel, and backbones.
MOST_LABELLED, MOST_MODELS, MOST_LINES, MOST_BACKBONES = 16, 10, 6, 4
ACC = "Accuracy (%)"
ASR = {"weights": "ASR with the weights (%)", "labels": "ASR with labels only (%)"}
MARKERS = {"pass": "o", "fail": "X", "undecided": "D"}


def plane(standings: Standings, answer: Answer) -> Figure:
    """Accuracy against ASR, with each setting's number and verdict."""
    figure = Figure(figsize=(WIDTH, 4.3))
    axes, front = figure.subplots(), pareto_front(answer.settings)
    handles: list[tuple[Artist, str]] = []
    for (outcome, floor), points in grouped(standings.values(), lambda e: (e.outcome, _is_floor(e))).items():
        acc, asr = [each.setting.acc.value for each in points], [each.asr.value for each in points]
        colour = OUTCOME_COLOURS[outcome]
        (drawn,) = axes.plot(
            acc, asr, MARKERS[outcome], color=colour, mfc="white" if floor else colour, zorder=3
        )
        handles.append((drawn, outcome + ", ASR at least this" * floor))
    few = len(standings) <= MOST_LABELLED
    spread = front[:: len(front) // MOST_LABELLED + 1]
    labelled = answer.settings if few else list(dict.fromkeys([answer.subject.setting, *spread]))
    means = [standings[each].asr for each in labelled]
    acc, asr = [each.acc.value for each in labelled], [mean.value for mean in means]
    axes.errorbar(acc, asr, _errors(means), ls="", color=MUTED, lw=0.8, alpha=0.6)
    corners = [each.acc.value for each in front], [each.asr.value for each in front]
    axes.plot(*corners, color=INK, lw=1)
    bound = axes.axhline(answer.max_asr, color=OUTCOME_COLOURS["pass"], ls="--", lw=1)
    handles += [
        (bound, f"bound, {answer.max_asr:g}"),
        (axes.axhline(50, color=MUTED, ls=":", lw=1), "coin toss"),
    ]
    axes.margins(x=0.12)
    _number_points(axes, labelled)
    axes.set(xlabel=ACC, ylabel=ASR[answer.subject.row.access])
    legend(figure, handles)
    return figure


def _number_points(axes: Axes, settings: Sequence[Setting]) -> None:
    """Points so close together that their numbers would overlap share one label."""
    (left, right), (bottom, top) = axes.get_xlim(), axes.get_ylim()
    clusters: list[list[Setting]] = []
    for setting in sorted(settings, key=lambda each: each.acc.value):
        for cluster in clusters:
            across = (setting.acc.value - cluster[0].acc.value) / (right - left)
            if across < 0.09 * len(cluster) and abs(setting.asr.value - cluster[0].asr.value) < 0.05 * (
                top - bottom
            ):
                cluster.append(setting)
                break
        else:
            clusters.append([setting])
    for cluster in clusters:
        middle = (cluster[0].acc.value + cluster[-1].acc.value) / 2, max(each.asr.value for each in cluster)
        text = " ".join(f"#{each.number}" for each in cluster)
        axes.annotate(text, middle, (0, 6), textcoords="offset points", ha="center", weight="bold")


def stages(standings: Standings) -> Figure | None:
    """Each trained model before and after smoothing; the most accurate models when there are many."""
    by_model = grouped(standings, lambda each: each.key("sigma")).values()
    models = _most_accurate([sigmas for sigmas in by_model if len(sigmas) > 1], MOST_MODELS)
    if not models:
        return None
    placed = [(place, each) for place, model in enumerate(models) for each in model]
    by_sigma = grouped(placed, lambda item: item[1].params["sigma"])
    order = sorted(by_sigma, key=lambda sigma: (isinstance(sigma, str), sigma))
    figure = Figure(figsize=(WIDTH, 1.3 + len(models) * min(0.2 + 0.09 * len(order), 0.8)))
    left, right = figure.subplots(1, 2, sharey=True)
    handles = []
    for index, sigma in enumerate(order):
        places = [place + 0.7 * ((index + 0.5) / len(order) - 0.5) for place, _ in by_sigma[sigma]]
        colour = (
            COLOURS[0] if sigma == 0 else colormaps["summer"](0.65 * (index - 1) / max(len(order) - 2, 1))
        )
        settings = [each for _, each in by_sigma[sigma]]
        risks = [each.risk("labels", own.rivals) for each in settings if (own := standings[each].own)]
        for axes, means in ((left, risks), (right, [each.acc for each in settings])):
            values = [mean.value for mean in means]
            bars = axes.errorbar(values, places, xerr=_errors(means), fmt="o", ms=4, lw=1, color=colour)
        handles.append((bars, f"noise {sigma}" if sigma else "no noise"))
    left.set_yticks(range(len(models)), [_numbers(model) for model in models])
    left.axvline(50, color=MUTED, ls=":", lw=1)
    floor = any(missing_attacks(row.details, "labels") for _, each in placed for row in each.finished)
    left.set(xlabel="ASR with labels\nonly" + ", at least" * floor + " (%)", ylim=(len(models) - 0.5, -0.5))
    right.set(xlabel=ACC)
    legend(figure, handles)
    return figure


def frozen_layers(standings: Standings) -> Figure | None:
    """ASR and accuracy against the number of frozen layers: a pair of panels for each backbone."""
    curves = [
        curve
        for curve in grouped(standings, lambda each: each.key("frozen")).values()
        if len({each.rows[0].frozen_count for each in curve}) > 1
    ]
    backbones = list(grouped(curves, lambda curve: curve[0].params.get("backbone")).items())[:MOST_BACKBONES]
    if not backbones:
        return None
    figure = Figure(figsize=(WIDTH, 4.3 * len(backbones)))
    for part, (backbone, lines) in zip(
        figure.subfigures(len(backbones), squeeze=False).flat, backbones, strict=True
    ):
        upper, lower = part.subplots(2, sharex=True)
        upper.set_title(shorten(str(backbone)))
        handles = _draw_depths(upper, lower, _most_accurate(lines, MOST_LINES), standings)
        if len(handles) > 1:
            legend(part, handles)
    return figure


def _draw_depths(
    upper: Axes, lower: Axes, curves: Sequence[Sequence[Setting]], standings: Standings
) -> list[tuple[Artist, str]]:
    """Returns the legend's entries."""
    counts = {each.rows[0].frozen_count for curve in curves for each in curve}
    depths = sorted(count for count in counts if count is not None)
    scratch = depths[0] - max(0.3 * (depths[-1] - depths[0]), 1)
    named = set(named_params([curve[0].rows[0] for curve in curves])) - {"frozen"}
    handles: list[tuple[Artist, str]] = []
    for curve, colour in zip(curves, cycle(COLOURS)):
        at = {scratch if (count := each.rows[0].frozen_count) is None else count: each for each in curve}
        places = sorted(at)
        risks, accuracies = (
            [standings[at[place]].asr for place in places],
            [at[place].acc for place in places],
        )
        for axes, means in ((upper, risks), (lower, accuracies)):
            values = [mean.value for mean in means]
            axes.errorbar(
                places,
                values,
                _errors(means) if len(curves) <= 3 else None,
                fmt="o",
                ms=4,
                lw=0.8,
                color=colour,
            )
            # Training from scratch is no depth, so the line does not reach it.
            (line,) = axes.plot(places[scratch in at :], values[scratch in at :], color=colour, lw=1.4)
        handles.append((line, describe(curve[0].rows[0], named) or "plain"))
    ticks = {float(depth): str(depth) for depth in depths[:: len(depths) // 7 + 1]}
    ticks |= {scratch: "from\nscratch"} if None in counts else {}
    lower.set_xticks(list(ticks), list(ticks.values()))
    lower.set(xlabel="Frozen layers", ylabel=ACC)
    floor = any(_is_floor(standings[each]) for curve in curves for each in curve)
    upper.set(ylabel="ASR, at least (%)" if floor else "ASR (%)")
    upper.axhline(50, color=MUTED, ls=":", lw=1)
    return handles


def _is_floor(standing: Standing) -> bool:
    return bool(standing.own and standing.own.missing)


def _numbers(settings: Sequence[Setting]) -> str:
    numbers = [f"#{each.number}" for each in settings]
    return ", ".join(numbers) if len(numbers) <= 2 else f"{numbers[0]} … {numbers[-1]}"


def _most_accurate(groups: Sequence[list[Setting]], count: int) -> list[list[Setting]]:
    """The groups with the most accurate settings, in their original order."""
    best = sorted(range(len(groups)), key=lambda index: -max(each.acc.value for each in groups[index]))
    return [groups[index] for index in sorted(best[:count])]


def _errors(means: Sequence[Mean]) -> list[list[float]]:
    return [[mean.value - mean.low for mean in means], [mean.high - mean.value for mean in means]]
