from doubledip.pipeline.rows import Row


def make_row(acc=80.0, asr=60.0, margin=2.0, status="finished", metrics=None, details=None, **changes):
    """A row with the given figures, whose intervals reach `margin` either way."""
    params = {"backbone": "resnet18", "dataset": "cifar10", "size": 500, "frozen": 50, "defense": "none"}
    params |= {"seed": 0, "sigma": 0.0, "threshold": "direct", "resolution": 224} | changes
    count = {"scratch": None, "head": 60}.get(params["frozen"], params["frozen"])
    if status != "finished":
        return Row(params, status, frozen_count=count)
    figures = {}
    for name, value in {"acc": acc, "asr": asr, "asr_any": asr, "asr_gap": asr}.items():
        figures |= {name: value, f"{name}_low": value - margin, f"{name}_high": value + margin}
    return Row(params, status, figures | (metrics or {}), details or {}, count)
