"""All that attacks have found out about one trained model, in its own row or in any other."""

import math
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from statistics import NormalDist
from typing import Any, Literal

#: What the attacker gets: the model's weights, or only the labels that it answers with.
AttackerAccess = Literal["weights", "labels"]
#: The metric that is the risk under each.
RISK: dict[AttackerAccess, str] = {"weights": "asr_any", "labels": "asr"}
DEFAULT_MAX_ASR = 55.0


@dataclass(frozen=True)
class Finding:
    """One attack's ASR on a model, with its 95% interval."""

    attack: str
    #: A hash of how the attack was set up, apart from the number of its records.
    setup: str
    #: How the model answered it: smoothed in some way, plainly, or with its defense's `answer` left out.
    answers: str
    label_only: bool
    #: False if it was set up weaker than by default. It can then fail a model, but not help to pass one.
    full_strength: bool
    records: int
    asr: float
    low: float
    high: float

    @property
    def key(self) -> tuple[str, str]:
        return self.setup, self.answers


def counting(details: dict[str, Any], access: AttackerAccess) -> list[Finding]:
    """Those of a row's findings that an attacker with this access could have made.

    With the weights that is all of them, since their holder can leave the smoothing out.
    """
    findings = [Finding(**each) for each in details.get("findings", ())]
    return [f for f in findings if access == "weights" or (f.label_only and f.answers == details["answers"])]


def missing_attacks(details: dict[str, Any], access: AttackerAccess) -> list[str]:
    """The attacks that must still run, at full strength, before a row's figure counts as the risk."""
    ran = {finding.attack for finding in counting(details, access) if finding.full_strength}
    return [name for name in details.get("required", {}).get(access, ()) if name not in ran]


def add_findings(result: dict[str, Any], others: Iterable[Finding]) -> dict[str, Any]:
    """A row's `metrics` and `details`, with `asr` and `asr_any` raised by further findings on its model."""
    metrics, details = dict(result["metrics"]), dict(result["details"])
    own = counting(details, "weights")
    # Of several runs of the same attack, the one on the most records stands.
    best = {f.key: f for f in sorted([*others, *own], key=lambda f: f.records)}
    details["findings"] = [asdict(best[key]) for key in dict.fromkeys([*(f.key for f in own), *sorted(best)])]
    details["behind"] = dict(details["behind"])
    for access, risk in RISK.items():
        findings = counting(details, access)
        if any(finding not in own for finding in findings):
            strongest = max(findings, key=lambda finding: finding.asr)
            metrics[risk], details["behind"][risk] = strongest.asr, strongest.attack
            metrics[f"{risk}_high"] = max(finding.high for finding in findings)
            metrics[f"{risk}_low"] = max(widen(f.asr, f.low, len(findings)) for f in findings)
    return result | {"metrics": metrics, "details": details}


def widen(value: float, end: float, comparisons: int) -> float:
    """Move one end of a 95% interval out, so that it holds for so many comparisons at once (Bonferroni)."""
    quantile = NormalDist().inv_cdf
    return min(max(value + (end - value) * quantile(0.025 / comparisons) / quantile(0.025), 0), 100)


def rounded_up(bound: float, digits: int = 1) -> float:
    """A proven bound, for display. Rounding it down would promise more than is proven."""
    return math.ceil(round(bound * 10**digits, 5)) / 10**digits


def least_bound(records: float, attacks: int, rivals: int) -> float:
    """About the lowest bound that attacks can pass a perfectly private model at, half of the time.

    `records` is the number on each side, and `rivals` that of the settings compared.
    """
    noise = 50 / math.sqrt(2 * records)
    luckiest = 50 + noise * NormalDist().inv_cdf(0.5 ** (1 / attacks))
    # Cross-fitting a threshold on scores that know nothing widens an interval by about a sixth.
    return widen(luckiest, luckiest + 1.96 * noise * (1 if attacks == 1 else 1.15), rivals)
