from dataclasses import asdict

from doubledip.pipeline.findings import Finding
from doubledip.pipeline.rows import Row


def finding(attack, asr, margin=2.0, label_only=True, answers="plain", full_strength=True, records=1000):
    return asdict(
        Finding(attack, attack, answers, label_only, full_strength, records, asr, asr - margin, asr + margin)
    )


def make_row(
    acc=80.0, asr=60.0, margin=2.0, status="finished", metrics=None, details=None, more=(), **changes
):
    """A row of two classes with the given figures, whose intervals reach `margin` either way.

    Its one attack is all that is required, unless `details` say otherwise. `more` are further findings.
    """
    params = {"backbone": "resnet18", "dataset": "cifar10", "size": 500, "frozen": 50, "defense": "none"}
    params |= {"seed": 0, "sigma": 0.0, "threshold": "direct", "resolution": 224} | changes
    count = {"scratch": None, "head": 60}.get(params["frozen"], params["frozen"])
    if status != "finished":
        return Row(params, status, frozen_count=count)
    figures = {"acc_baseline": 50.0}
    for name, value in {"acc": acc, "balanced_acc": acc, "asr": asr, "asr_any": asr, "asr_gap": asr}.items():
        figures |= {name: value, f"{name}_low": value - margin, f"{name}_high": value + margin}
    known = {
        "answers": "plain",
        "findings": [finding("gap", asr, margin), *more],
        "recall": {"a": acc, "b": acc},
    }
    known["required"] = {"weights": ["gap"], "labels": ["gap"]}
    return Row(params, status, figures | (metrics or {}), known | (details or {}), count)
