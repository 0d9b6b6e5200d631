"""What to do about an answer, with the command that does it."""

import shlex
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from doubledip.pipeline.rows import Row
from doubledip.pipeline.settings import DEFAULT_REFERENCES
from doubledip.reporting.contender import Contender
from doubledip.reporting.verdict import Answer


@dataclass(frozen=True)
class Commands:
    """The commands of a sweep. An audit has none."""

    #: The one that runs the sweep of a row.
    run: Callable[[Row], str]
    #: The one that exports a row's model; empty if MLflow does not have the model.
    export: Callable[[Row], str]


@dataclass(frozen=True)
class Step:
    words: str
    command: str = ""


def next_steps(answer: Answer, commands: Commands | None, rows: list[Row]) -> Iterator[Step]:
    """`rows` are all those on its dataset, finished or not."""
    subject = answer.subject
    if answer.winner:
        if commands and (export := commands.export(subject.row)):
            yield Step("This writes the model to the folder “released”:", export)
    elif commands and (waiting := [row for row in rows if row.status in ("pending", "outdated")]):
        yield Step("Next, finish the sweep:", commands.run(waiting[0]))
    elif subject.reason == "incomplete":
        yield _complete(subject, commands)
    elif subject.reason == "useless" and commands and subject.row.params.get("backbone") != "dinov2":
        changes = " --set grid.backbone=dinov2 --set grid.frozen=head --set resolution=224"
        yield Step(
            "Next, add images, or try a stronger pretrained network:", commands.run(subject.row) + changes
        )
    else:
        lead = "Next, deal with the warning and measure again. Or" if subject.reason == "warned" else "Next,"
        yield Step(
            f"{lead} train a model with a proof, which needs no attacks. DATA stands for your images:",
            f"doubledip protect DATA --out protected --max-asr {answer.max_asr:g}",
        )
    if hopeful := answer.hopeful:
        times = f"about {hopeful.evidence_needed}" if hopeful.evidence_needed <= 100 else "over 100"
        accurate = f", which is more accurate ({hopeful.setting.acc.value:.1f}%)" if answer.winner else ""
        yield Step(
            f"More images could decide {hopeful.setting.name}{accurate}. "
            f"If its ASR of {hopeful.asr.value:.1f} holds, {times} times as many would bring it under the "
            "bound. More seeds help less."
        )


def _complete(subject: Contender, commands: Commands | None) -> Step:
    attacks = shlex.quote(",".join(subject.row.details["required"][subject.row.access]))
    if commands is None:
        return Step(
            "Next, audit it with the required attacks. If you hand out only its labels, add --access labels:",
            f"doubledip audit MODEL --members DATA --nonmembers DATA --attacks {attacks}",
        )
    changes = f" --set attacks={attacks} --set references={DEFAULT_REFERENCES}"
    changes += " --set threshold=direct" if subject.row.params.get("threshold") == "shadow" else ""
    return Step("Next, run the required attacks:", commands.run(subject.row) + changes)
