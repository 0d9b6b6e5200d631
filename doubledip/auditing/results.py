"""What an audit returns and writes."""

from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from doubledip.auditing.exposure import group_asr, risks
from doubledip.auditing.sets import Sets
from doubledip.pipeline.evaluate import Evaluation
from doubledip.pipeline.findings import Finding
from doubledip.pipeline.rows import OVER_GROUPS, Row, record_lines
from doubledip.reporting.tables import csv_text, flat, render
from doubledip.reporting.verdict import Verdict


@dataclass(frozen=True)
class Audit:
    rows: list[Row]
    #: One line per sigma, and one per record: what results.csv and records.csv hold.
    results: pd.DataFrame
    records: pd.DataFrame
    #: As `doubledip.verdict` gives it for a sweep, with `acc_members` besides.
    verdict: dict[str, Any]

    def __str__(self) -> str:
        lines = [render(self.rows, "table", max_asr=self.verdict["max_asr"])]
        for row in self.rows:
            figures = row.metrics
            lines.append(f"sigma {row.params['sigma']}: " if len(self.rows) > 1 else "")
            lines.append(
                f"Accuracy is {figures['acc_members']:.1f} on members "
                f"and {figures['acc']:.1f} on non-members."
            )
            if (name := "group_asr" if row.access == "labels" else "group_asr_any") in figures:
                value, low, high = (figures[name + end] for end in ("", "_low", "_high"))
                lines.append(
                    f" Over {figures['groups']:.0f} groups, ASR is {value:.1f} ({low:.1f}-{high:.1f})."
                )
            lines.append("\n")
        return "".join(lines)


def with_groups(found: Evaluation, unsmoothed: Evaluation, sets: Sets) -> Evaluation:
    """Add the ASR over groups, such as patients. It counts towards the verdict like an attack of its own."""
    if sets.groups is None or not sets.names_groups:
        return found
    metrics, findings = dict(found.metrics), list(found.details["findings"])
    label_only = {
        name: found.scores[name] for name, attack in found.details["attacks"].items() if attack["label_only"]
    }
    every = dict(found.scores)
    if unsmoothed is not found:  # Whoever holds the weights can leave out the smoothing.
        every |= {f"{name} unsmoothed": each for name, each in unsmoothed.scores.items()}
    for metric, scores in (("group_asr", label_only), ("group_asr_any", every)):
        attack, asr = group_asr(scores, sets.member, sets.groups)
        metrics |= asr.percentages(metric)
        metrics["groups"] = count = len(np.unique(sets.groups[~np.isnan(scores[attack])]))
        finding = Finding(
            attack=attack + OVER_GROUPS,
            setup=metric,
            answers=found.details["answers"],
            label_only=scores is label_only,
            full_strength=False,
            records=count,
            asr=100 * asr.value,
            low=100 * asr.low,
            high=100 * asr.high,
        )
        findings.append(asdict(finding))
    return replace(found, metrics=metrics, details=found.details | {"findings": findings})


def exposure_lines(scores: Mapping[str, np.ndarray], sets: Sets) -> Iterator[dict[str, Any]]:
    """The lines of records.csv."""
    risk, rank = risks(scores, sets.member)
    numbers = [str(record) for record in range(len(sets.names))]
    for line in record_lines(numbers, sets.member, scores, sets.positions):
        record = int(line["record"])
        yield line | {
            "record": sets.names[record],
            "label": str(sets.class_names[record]),
            "group": str(sets.group_names[record]) or None,
            "risk": round(float(risk[record]), 2),
            "rank": int(rank[record]),
        }


def write_files(out: Path, name: str, verdict: Verdict, records: list[dict[str, Any]]) -> None:
    from doubledip.reporting.report import render_report

    (out / "results.csv").write_text(csv_text(flat(verdict.rows)), encoding="utf-8")
    # It says who is a member.
    (out / "records.csv").touch(mode=0o600)
    (out / "records.csv").write_text(csv_text(records), encoding="utf-8")
    (out / "report.html").write_text(render_report(name, verdict), encoding="utf-8")
