"""What a report tells a reader who knows neither the attacks nor the field's terms."""

from dataclasses import dataclass

from doubledip.attacks.registry import ATTACKS
from doubledip.defenses.registry import DEFENSES
from doubledip.pipeline.findings import counting, missing_attacks
from doubledip.pipeline.rows import OVER_GROUPS, Row, attacks_of
from doubledip.reporting.paper import CITATION, paper_figures
from doubledip.reporting.standings import Standing
from doubledip.reporting.verdict import Verdict

TERMS = {
    "ASR": "Attack success rate: how often an attacker guesses rightly whether an image was used in "
    "training, when half of the images were. 50 is a coin toss, and 100 is a complete leak.",
    "pass": "The model has learnt the task, and its ASR is shown to stay within the bound: by a proof, or "
    "because every required attack has run and the whole interval lies under the bound.",
    "fail": "An attack clearly exceeds the bound, or the model is not clearly better than guessing.",
    "undecided": "Neither has been shown. Do not release such a model.",
    "95% interval": "The range in which the true figure very likely lies. Those of ASR are widened to "
    "allow for the number of settings compared, since the best of many is partly lucky.",
    "weights": "The numbers that make up a trained model. Anyone who is given the model's files has them.",
    "labels, scores": "A label is the class that the model answers with, and scores say how sure it is.",
    "seed": "A repeat of the training, on another random choice of the images.",
    "AUC": "How often an attack scores a training image above another image. 50 is a coin toss.",
    "false alarm": "An image that an attack takes for a training image, although it is none.",
    "epsilon": "Differential privacy's measure of how much one image or patient can change the model. "
    "Lower is more private. Attacks can show that it is high, but only a proof can show that it is low.",
}
TRAINING_TERMS = {
    "frozen layers": "Layers that stay as they were after the network was first trained on public images.",
    "head only": "Every layer is frozen but the last, which is called the head.",
    "from scratch": "The whole network is trained on these images, and on no public ones before them.",
}
OVER_GROUPS_LINE = "That attack on each patient as a whole, by the mean score of their images."
NOISE = (
    "The model adds random noise to each image before it answers. The number is the noise's standard "
    "deviation, where black is 0 and white is 1, and auto means that it was chosen by trial. "
    "Sweep files call it sigma."
)


@dataclass(frozen=True)
class AttackList:
    #: A line on each attack that ran.
    ran: dict[str, str]
    #: The required ones that some setting lacks, and the other built-in ones that ran nowhere.
    missing: list[str]
    not_run: list[str]


def attack_list(verdict: Verdict) -> AttackList:
    rows = [row for row in verdict.rows if row.status == "finished"]
    found = [finding.attack for row in rows for finding in counting(row.details, "weights")]
    ran = attacks_of(rows, found) if rows else []
    missing = list(dict.fromkeys(name for row in rows for name in missing_attacks(row.details, row.access)))
    summaries = _summaries(rows)
    lines = {name: OVER_GROUPS_LINE if name.endswith(OVER_GROUPS) else summaries.get(name) for name in ran}
    # Each of the toolbox's attacks has a column of its own, such as art_deepfool.
    kinds = {"art" if name.startswith("art_") else name for name in ran}
    return AttackList(
        {name: line or "An attack that is not built in." for name, line in lines.items()},
        missing,
        [name for name in ATTACKS if name not in (*kinds, *missing)],
    )


def glossary(rows: list[Row]) -> dict[str, str]:
    """The terms that a report on these rows uses."""
    terms, summaries = dict(TERMS), _summaries(rows)
    if any("frozen" in row.params for row in rows):
        terms |= TRAINING_TERMS
    if any(row.params.get("sigma") for row in rows):
        terms["noise"] = NOISE
    if any("threshold" in row.params for row in rows):
        terms["threshold"] = (
            "The score above which an attack takes an image for a training image. It is chosen on other "
            "images of the same model (direct), or on a second model that is trained like it (shadow)."
        )
    for defense in dict.fromkeys(row.defense for row in rows if row.defense != "none"):
        terms[defense] = summaries.get(defense) or "A defense that is not built in."
    if any(map(paper_figures, rows)):
        terms["paper"] = f"The figure for the same setting in {CITATION}."
    return terms


def remarks(standing: Standing) -> list[str]:
    """What stands under a setting's name: each attack's ASR, and the paper's figures where it has them."""
    setting, found = standing.setting, [standing.seeds] if standing.seeds else []
    if not standing.own:
        return found
    paper, highest = paper_figures(setting.rows[0]), dict[str, float]()
    for finding, mean in standing.own.attacks:
        highest[finding.attack] = max(mean.value, highest.get(finding.attack, 0))
    for attack, asr in highest.items():
        theirs = paper.get(f"asr_{attack}")
        found.append(f"{attack} {asr:.1f}" + (f" (paper {theirs})" if theirs else ""))
    return found + ([f"accuracy in the paper {paper['acc']}"] if "acc" in paper else [])


def _summaries(rows: list[Row]) -> dict[str, str]:
    built_in = {name: kind.summary() for name, kind in (*ATTACKS.items(), *DEFENSES.items())}
    return built_in | {name: line for row in rows for name, line in row.summaries.items() if line}
