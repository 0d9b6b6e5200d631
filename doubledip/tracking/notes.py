"""The descriptions of an experiment and of its runs, which doubledip shares with the user's own notes."""

from collections.abc import Mapping, Sequence

from doubledip.reporting.layout import markdown_text
from doubledip.reporting.naming import printable
from doubledip.reporting.standings import ATTACKER, Standing, headlines
from doubledip.reporting.verdict import Verdict
from doubledip.spec.keys import key
from doubledip.tracking.view import view_link

#: MLflow's tag for a description, and ours for the hashes of those of its paragraphs that doubledip wrote.
NOTE, OURS = "mlflow.note.content", "doubledip.paragraphs"
#: The most characters that every MLflow server keeps of a tag.
LONGEST_NOTE = 5000
LAST_PARAGRAPH = "*doubledip rewrites the text above, and keeps whatever you add.*"
MOST_HEADLINES = 6
#: How the link starts that release 0.1.0 wrote as the whole description.
FORMAT1_LINK = "[Report on this sweep](#/experiments/"


def note_tags(tags: Mapping[str, str], paragraphs: Sequence[str]) -> dict[str, str]:
    """The tags that put `paragraphs` in the place of doubledip's earlier ones, ahead of the user's own."""
    earlier = set(tags.get(OURS, "").split())
    theirs = [
        paragraph
        for paragraph in tags.get(NOTE, "").replace("\r\n", "\n").split("\n\n")
        if _hash(paragraph) not in earlier
        and not (paragraph.startswith(FORMAT1_LINK) and paragraph.endswith(".html)"))
    ]
    ours, notes = [*paragraphs, LAST_PARAGRAPH], "\n\n".join(theirs).strip("\n")
    # If both do not fit, it is doubledip's text that gives way.
    while ours and len("\n\n".join([*ours, notes])) > LONGEST_NOTE:
        ours.pop()
    return {NOTE: "\n\n".join(filter(None, [*ours, notes])), OURS: " ".join(map(_hash, ours))}


def experiment_note(experiment_id: str, verdict: Verdict, report_run: str | None) -> list[str]:
    """MLflow shows only the first line until it is unfolded, so the links come first."""
    links = [
        f"**[Results]({view_link(experiment_id)})**",
        f"**[Chart]({view_link(experiment_id, chart=True)})**",
    ]
    if report_run is None:
        return [" · ".join([*links, "The report and the verdict follow when the sweep ends."])]
    report = (
        f"#/experiments/{experiment_id}/runs/{report_run}/artifacts/report.html?workflowType=machine_learning"
    )
    summary = f"Verdict at ASR {verdict.max_asr:g}, given {ATTACKER[verdict.access]}: **{verdict.outcome}**"
    answers = [f"{dataset}: {text}." for dataset, text in headlines(verdict).items()][:MOST_HEADLINES]
    return [" · ".join([*links, f"**[Report]({report})**", summary]), *map(markdown_text, answers)]


def run_note(experiment_id: str, standing: Standing, verdict: Verdict, commands: Sequence[str]) -> list[str]:
    setting, own = standing.setting, standing.own
    advice = "" if standing.outcome == "pass" else " Do not release it."
    paragraphs = [
        f"**{markdown_text(setting.name)}: {standing.outcome}** at ASR {verdict.max_asr:g} "
        f"({standing.why}).{advice} [All results]({view_link(experiment_id)})"
    ]
    if own:
        seeds = f", as means over {len(setting.finished)} seeds" if len(setting.finished) > 1 else ""
        paragraphs.append(
            f"Accuracy {setting.acc.value:.1f} and ASR {standing.risk} "
            f"(95% interval {standing.asr.low:.1f} to {standing.asr.high:.1f}){seeds}. "
            f"ASR is the best attack's success in percent, given {ATTACKER[verdict.access]}. "
            "A coin toss gets 50."
        )
        paragraphs += [f"**Warning:** {markdown_text(text)}." for text in own.warnings]
    if standing.proven:
        paragraphs.append(
            f"No attack can exceed an ASR of {standing.proven}. That proof covers the model's folder. "
            "This run's figures and the data's fingerprint come from the records, and are outside it."
        )
    if commands:
        paragraphs += ["Load, export and serve it:", "\n".join(f"    {printable(each)}" for each in commands)]
    return paragraphs


def _hash(paragraph: str) -> str:
    return key(paragraph.strip())[:8]
