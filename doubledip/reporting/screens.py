"""What `plan` and `status` print for a person to read."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from rich.filesize import decimal

from doubledip.pipeline.cost import clock, wall_seconds
from doubledip.pipeline.rows import grouped

Lines = Sequence[dict[str, Any]]


def plan_screen(trials: Lines, max_asr: float) -> Iterator[str]:
    for trial in trials:
        left = f"{clock(trial['core_seconds'])} of one core" if trial["status"] != "finished" else ""
        yield f"{trial['status']:9}{trial['trial']}  {left}".rstrip()
    yield ""
    for split in {(each["dataset"], each["size"], each["threshold"]): each for each in trials}.values():
        shadow = f", {2 * split['size']} of them for the shadow model" * (split["threshold"] == "shadow")
        yield (
            f"{split['dataset']}: {split['members']} members, {split['nonmembers']} non-members, "
            f"{split['spare']} spare{shadow}; the largest size that fits is {split['largest_size']}"
        )
    hopeless = [
        t["least_bound"]
        for t in trials
        if t["least_bound"] > max_asr and t["defense"].partition("(")[0] != "dp"
    ]
    if hopeless:
        yield (
            f"Attacks cannot decide a bound of {max_asr:g} for {len(hopeless)} of the trials. With so few "
            f"records, even a perfectly private model seldom passes a bound under {min(hopeless):.0f}. "
            f"Raise size and records, or prove the bound with the defense {{dp: {{max_asr: {max_asr:g}}}}}."
        )
    finished = sum(trial["status"] == "finished" for trial in trials)
    rows = sum(len(trial["sigma"]) for trial in trials)
    yield f"{len(trials)} trials, {rows} rows; {finished} trials finished"
    if finished < len(trials):
        seconds, cores = wall_seconds([trial["core_seconds"] for trial in trials])
        yield f"Expected time: {clock(seconds)} on this machine's {cores} cores, without a GPU"
        yield f"Expected disk space: up to {decimal(sum(trial['disk_bytes'] for trial in trials))} more"


def status_screen(trials: Lines) -> Iterator[str]:
    for trial in trials:
        detail = trial["activity"] or trial["cause"]
        yield f"{trial['status']:9}{trial['trial']}" + (f": {detail}" if detail else "")
    failed = [trial for trial in trials if trial["traceback"]]
    for traceback, alike in grouped(failed, lambda trial: trial["traceback"]).items():
        others = f" and {len(alike) - 1} more" if len(alike) > 1 else ""
        yield f"\n{alike[0]['trial']}{others}:\n{traceback.rstrip()}"
    counts = Counter(trial["status"] for trial in trials)
    shown = ["finished", "running", "failed", "waiting", *(["outdated"] if counts["outdated"] else [])]
    yield "\n" + ", ".join(f"{counts[name]} {name}" for name in shown)
