"""What was read, as data and in words."""

from typing import Any

import numpy as np

from doubledip.data.catalog import Catalog
from doubledip.data.source import a_few, counted
from doubledip.data.splits import largest_size


def describe(catalog: Catalog) -> dict[str, Any]:
    """The object that `doubledip data --format json` prints."""
    counts = np.bincount(catalog.labels, minlength=len(catalog.classes)).tolist()
    grouped = catalog.groups is not None and catalog.group_names is not None
    return {
        "images": len(catalog),
        "classes": dict(zip(catalog.classes, counts, strict=True)),
        "labelled_by": catalog.labelled_by,
        "groups": len(np.unique(np.asarray(catalog.groups))) if grouped else 0,
        "grouped_by": list(catalog.grouped_by),
        "copies": catalog.duplicates + catalog.near_copies,
        "exact_copies": catalog.duplicates,
        "near_copies": catalog.near_copies,
        "splits": list(catalog.splits),
        "test_images": len(catalog.test) if catalog.test else 0,
        "skipped_files": catalog.skipped,
        "first_skipped_files": list(catalog.first_skipped),
        "shape": list(catalog.shape),
        "bits": catalog.bits,
        "largest_size": largest_size(catalog),
        "warnings": list(catalog.warnings),
    }


def summary_lines(name: str, facts: dict[str, Any], *, brief: bool = True) -> list[str]:
    """`describe`'s facts for a terminal. They may name files, so they belong in no report or model."""
    classes = [f"{label} ({count:,})" for label, count in facts["classes"].items()]
    height, width = facts["shape"]
    source = f", from {facts['labelled_by']}" if facts["labelled_by"] else ""
    groups = f"{facts['groups']:,}, by {', '.join(facts['grouped_by'])}" if facts["groups"] else "none named"
    lines = [
        f"{name}: {counted(facts['images'], 'image')}, read at {height} x {width} and {facts['bits']} bits",
        f"  classes{source}: {a_few(classes, 10 if brief else len(classes))}",
        f"  groups: {groups}",
        f"  copies: {facts['exact_copies']:,} exact, {facts['near_copies']:,} near",
    ]
    if facts["test_images"]:
        lines.append(f"  test set: {counted(facts['test_images'], 'image')}, kept out of training")
    if facts["skipped_files"]:
        examples = ", ".join(facts["first_skipped_files"][: 2 if brief else None])
        lines.append(f"  skipped: {counted(facts['skipped_files'], 'file')}, such as {examples}")
    if not brief:
        lines.append(f"  largest size for a sweep: {facts['largest_size']:,}")
    return lines + [f"  warning: {warning}" for warning in facts["warnings"]]
