"""The verb that shows how a dataset is read."""

import json
import os
from typing import Any, Unpack

from doubledip.api.places import Places
from doubledip.data import DataOptions, describe, open_dataset, summary_lines
from doubledip.errors import InputError, suggest
from doubledip.spec.document import Overrides, flatten, parse_overrides, validate
from doubledip.storage.workspace import Workspace


def describe_data(
    data: Any, *, format: str | None = None, overrides: Overrides = (), **places: Unpack[Places]
) -> Any:
    """What is read from a folder, a manifest, an .npz file, a built-in name or a tuple (images, labels).

    Returns a dict with `images`, `classes`, `groups`, `copies`, `test_images`, `warnings` and more, or text
    for the `format` "table" or "json". `overrides` takes settings such as `label_column`.
    """
    if format not in (None, "table", "json"):
        raise InputError(f'--format: "{format}" is unknown; {suggest(str(format), ["table", "json"])}')
    typed = flatten(parse_overrides(overrides), list(DataOptions.model_fields), "--set ")
    options, workspace = validate(DataOptions, typed, "--set"), Workspace(**places)
    with workspace.cache_or_scratch() as cache:
        dataset = open_dataset(data, cache, options, image_size=options.image_size)
    facts = describe(dataset.catalog)
    if format == "table":
        name = os.fspath(data) if isinstance(data, str | os.PathLike) else dataset.name
        return "".join(f"{line}\n" for line in summary_lines(name, facts, brief=False))
    return json.dumps(facts, indent=1) + "\n" if format else facts
