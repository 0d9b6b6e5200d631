"""The leading settings in detail: each attack's figures, the plots of its scores, and the risk per class."""

import operator
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, zip_longest
from typing import Any

from markupsafe import Markup

from doubledip.pipeline.findings import RISK, Finding
from doubledip.pipeline.rows import OVER_GROUPS
from doubledip.reporting import attack_plots
from doubledip.reporting.drawing import Gallery
from doubledip.reporting.pooling import Mean, Setting, pareto_front
from doubledip.reporting.standings import Standing
from doubledip.reporting.verdict import Answer

#: What keeps a large sweep's page quick and small.
MOST_CLOSE_UPS, MOST_CLASSES = 6, 10
FIGURES = ("auc", "tpr_at_1pct_fpr", "tpr_at_0.1pct_fpr", "queries")


@dataclass(frozen=True)
class AttackLine:
    attack: str
    remark: str
    asr: Mean
    records: int
    figures: dict[str, float | None]


@dataclass(frozen=True)
class CloseUp:
    """The plots and the classes are those of the setting's first finished seed."""

    standing: Standing
    attacks: list[AttackLine]
    distributions: Markup | None
    roc: Markup | None
    #: The riskiest classes, and the attack that they were ranked by.
    classes: list[dict[str, Any]]
    classes_by: str


def close_ups(
    answers: Sequence[Answer], standings: dict[Setting, Standing], gallery: Gallery
) -> list[CloseUp]:
    """From each dataset in turn: its answer, its Pareto front and the rest.

    Drawing takes most of a report's time, so only the answers get plots, unless the plots are to be saved.
    """
    rankings = [
        [each.subject.setting, *pareto_front(each.settings), *(c.setting for c in each.contenders)]
        for each in answers
    ]
    featured = list(filter(None, dict.fromkeys(chain.from_iterable(zip_longest(*rankings)))))
    return [
        _close_up(standings[setting], gallery if gallery.folder or place < len(answers) else None)
        for place, setting in enumerate(featured[:MOST_CLOSE_UPS])
    ]


def _close_up(standing: Standing, gallery: Gallery | None) -> CloseUp:
    setting, distributions, roc = standing.setting, None, None
    row = setting.finished[0]
    if gallery and (attacks := row.details.get("attacks")):
        distributions = gallery.show(f"scores-{setting.number}", attack_plots.distributions(attacks))
        roc = gallery.show(f"roc-{setting.number}", attack_plots.roc_curves(attacks))
    classes, strongest = row.details.get("classes", {}), row.details.get("behind", {}).get(RISK[row.access])
    by = strongest if strongest in classes else "gap"
    return CloseUp(
        standing, list(_lines(standing)), distributions, roc, classes.get(by, [])[:MOST_CLASSES], by
    )


def _lines(standing: Standing) -> Iterator[AttackLine]:
    """The attacks that count towards its ASR, then those that ran but need more than this attacker has."""
    assert standing.own
    setting, row, counted = standing.setting, standing.own.row, standing.own.attacks
    keys = {finding.key for finding, _ in counted}
    others = [
        (finding, mean)
        for finding, mean in setting.attacks("weights", standing.own.rivals)
        if finding.key not in keys and finding.answers == row.details["answers"]
    ]
    # What was found at another noise level counts too, but is listed only where it raises a figure.
    here = [mean for finding, mean in counted if finding.answers == row.details["answers"]]
    highest = [max(ends) for ends in zip(*here, strict=True)]
    for finding, mean in [*counted, *others]:
        if finding.answers != row.details["answers"] and all(map(operator.le, mean, highest)):
            continue
        # Only the row's own attacks have further figures. The others are known from their findings alone.
        own = (
            finding.answers == row.details["answers"]
            and row.metrics.get(f"asr_{finding.attack}") == finding.asr
        )
        figures = {name: setting.average(f"{name}_{finding.attack}") if own else None for name in FIGURES}
        remark = (
            _remark(finding, row.details["answers"], own)
            if finding.key in keys
            else "needs more than labels, so it does not count"
        )
        yield AttackLine(finding.attack, remark, mean, finding.records, figures)


def _remark(finding: Finding, answers: str, own: bool) -> str:
    if finding.answers != answers:
        ways = {"plain": "without the noise", "logits": "on the raw scores"}
        return ways.get(finding.answers, finding.answers.replace("sigma", "with noise"))
    if not finding.full_strength and not finding.attack.endswith(OVER_GROUPS):
        return "weaker than by default"
    return "" if own or finding.attack.endswith(OVER_GROUPS) else "from another run"
