"""What the commands print for a person to read."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from rich.console import Console

from doubledip.api.sweep import Sweep
from doubledip.orchestration.progress import clock
from doubledip.reporting.rows import Row, grouped
from doubledip.reporting.tables import terminal_table
from doubledip.trial.cost import wall_seconds


def results(rows: Sequence[Row]) -> None:
    Console().print(terminal_table(rows))


def plan(sweep: Sweep) -> None:
    lines = sweep.plan()
    for trial, line in zip(sweep.trials, lines, strict=True):
        left = f"{clock(line['core_seconds'])} of one core" if line["status"] != "finished" else ""
        print(f"{line['status']:9}{trial.label}  {left}".rstrip())
    print()
    for line in {(each["dataset"], each["size"], each["threshold"]): each for each in lines}.values():
        shadow = f", {2 * line['size']} of them for the shadow model" if line["threshold"] == "shadow" else ""
        print(
            f"{line['dataset']}: {line['members']} members, {line['nonmembers']} non-members, "
            f"{line['spare']} spare{shadow}; the largest size that fits is {line['largest_size']}"
        )
    finished = sum(line["status"] == "finished" for line in lines)
    print(
        f"{len(lines)} trials, {sum(len(line['sigma']) for line in lines)} rows; {finished} trials finished"
    )
    if finished < len(lines):
        seconds, cores = wall_seconds([line["core_seconds"] for line in lines])
        print(f"Expected time: {clock(seconds)} on this machine's {cores} cores, without a GPU")


def status(lines: Sequence[dict[str, Any]]) -> None:
    for line in lines:
        detail = line["activity"] or line["cause"]
        print(f"{line['status']:9}{line['trial']}" + (f": {detail}" if detail else ""))
    for traceback, failed in grouped(
        (line for line in lines if line["traceback"]), lambda x: x["traceback"]
    ).items():
        others = f" and {len(failed) - 1} more" if len(failed) > 1 else ""
        print(f"\n{failed[0]['trial']}{others}:\n{traceback.rstrip()}")
    counts = Counter(line["status"] for line in lines)
    print("\n" + ", ".join(f"{counts[name]} {name}" for name in ("finished", "running", "failed", "waiting")))
