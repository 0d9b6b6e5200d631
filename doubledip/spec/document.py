"""Settings as typed: YAML, `--set` overrides, and errors that point back into them."""

import json
import math
from collections.abc import Iterable, Mapping
from typing import Any, TypeVar, get_args

from pydantic import BaseModel, ValidationError
from ruamel.yaml import YAML, YAMLError
from ruamel.yaml.constructor import DuplicateKeyError
from ruamel.yaml.nodes import CollectionNode, Node

from doubledip.errors import InputError, suggest
from doubledip.spec.methods import Method, Pin

#: Settings by dotted path: `{"training.lr": 0.1}`.
Flat = dict[str, Any]
Overrides = Mapping[str, Any] | Iterable[str]
Model = TypeVar("Model", bound=BaseModel)
#: Ten aliases of ten aliases, ten levels deep, would stand for more values than any memory holds.
MOST_REPEATED_VALUES = 100_000


def parse_yaml(text: str | bytes, where: str) -> Any:
    """YAML 1.2, in which `1e-3` is a number and a repeated key is an error."""
    try:
        if _expanded_size(YAML(typ="safe", pure=True).compose(text), {}) > len(text) + MOST_REPEATED_VALUES:
            raise InputError(
                f"{where}: its aliases repeat more than {MOST_REPEATED_VALUES:,} values, or refer to "
                "themselves; use fewer aliases inside aliases"
            )
        return YAML(typ="safe", pure=True).load(text)
    except RecursionError:
        raise InputError(f"{where}: its lists or mappings are nested too deeply; flatten them") from None
    except (YAMLError, ValueError) as error:
        mark = getattr(error, "problem_mark", None)
        line = f"line {mark.line + 1}: " if mark else ""
        problem = str(getattr(error, "problem", None) or error).splitlines()[0]
        if isinstance(error, DuplicateKeyError):
            raise InputError(f"{where}: {line}{problem.split(' with value')[0]}; keep one") from None
        remedy = "write it as UTF-8 YAML, indented with spaces"
        raise InputError(f"{where}: {line}{problem}; {remedy}") from None


def _expanded_size(node: Node | None, sizes: dict[int, float]) -> float:
    """How many values a node stands for with its aliases written out, found without writing them out."""
    if not isinstance(node, CollectionNode):
        return 1
    if id(node) not in sizes:
        sizes[id(node)] = math.inf  # It stays so only for a node that holds itself.
        children = (child for item in node.value for child in (item if isinstance(item, tuple) else [item]))
        sizes[id(node)] = 1 + sum(_expanded_size(child, sizes) for child in children)
    return sizes[id(node)]


def parse_overrides(overrides: Overrides) -> Flat:
    if isinstance(overrides, Mapping):
        return plain(overrides)
    parsed = {}
    for override in [overrides] if isinstance(overrides, str) else overrides:
        name, equals, text = override.partition("=")
        if not equals:
            raise InputError(f"--set {override}: there is no value; write it as --set {name}=VALUE")
        name = name.strip()
        value = parse_yaml(text, f"--set {name}")
        # On a command line, `attacks=gap,hsj` is a list.
        if name.endswith(("attacks", "sigma")) and isinstance(value, str) and "," in value:
            value = parse_yaml(f"[{text}]", f"--set {name}")
        parsed[name] = value
    return parsed


def plain(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Settings from Python, as if they had been read from YAML."""
    return json.loads(json.dumps(dict(settings), default=_as_typed))


def _as_typed(value: Any) -> object:
    """What a user would have typed for a range, a NumPy value or a path."""
    if isinstance(value, range):
        return list(value)
    return value.tolist() if hasattr(value, "tolist") else str(value)


def setting_paths(model: type[BaseModel]) -> list[str]:
    """The dotted path of every setting in `model`."""
    paths = []
    for name, field in model.model_fields.items():
        kinds = (field.annotation, *get_args(field.annotation))
        sections = [k for k in kinds if isinstance(k, type) and issubclass(k, BaseModel)]
        if sections and not issubclass(sections[0], Method):
            paths += [f"{name}.{path}" for path in setting_paths(sections[0])]
        else:
            paths.append(name)
    return paths


def flatten(settings: Mapping[Any, Any], known: list[str], where: str, prefix: str = "") -> Flat:
    """Open sections such as `training`, refusing unknown and repeated settings."""
    flat: Flat = {}
    for name, value in settings.items():
        path = f"{prefix}{name}"
        inner = [p for p in known if p.startswith(f"{path}.")]
        if path in known:
            found = {path: value}
        elif not inner:
            same_name = [p for p in known if p.endswith(f".{name}")]
            sections = {p.rpartition(".")[0] for p in known} - {""}
            remedy = suggest(same_name[0] if same_name else path, {*known, *sections})
            raise InputError(f"{where}{path}: there is no such setting; {remedy}")
        elif isinstance(value, Mapping | None):
            found = flatten(value or {}, known, where, f"{path}.")
        else:
            example = inner[0].removeprefix(f"{path}.")
            raise InputError(f"{where}{path}: this is a section; write it as {path}: {{{example}: ...}}")
        for repeated in flat.keys() & found.keys():
            raise InputError(f"{where}{repeated}: it is set twice; keep one")
        flat |= found
    return flat


def nest(flat: Flat) -> dict[str, Any]:
    nested: dict[str, Any] = {}
    for path, value in flat.items():
        *sections, name = path.split(".")
        level = nested
        for section in sections:
            level = level.setdefault(section, {})
        level[name] = value
    return nested


def validate(
    model: type[Model],
    settings: Mapping[str, Any],
    file: str,
    in_grid: Iterable[str] = (),
    pin: Pin | None = None,
) -> Model:
    """`in_grid` are the settings that errors place in the grid, and `pin` finds users' own files."""
    try:
        return model.model_validate(settings, context=pin)
    except ValidationError as error:
        problem = error.errors()[0]
    parts = [part for part in problem["loc"] if isinstance(part, str) and part not in ("int", "str")]
    path = ".".join(parts)
    if problem["type"] == "missing":
        text = "it is required; add it"
    elif problem["type"] == "value_error":
        text = str(problem["ctx"]["error"])
    elif problem["type"] == "extra_forbidden":
        text = "there is no such setting; remove it"
    else:
        text = f"{problem['input']!r} is not allowed; {problem['msg'].replace('Input', 'it', 1)}"
    grid = "grid." if any(f"{path}.".startswith(f"{name}.") for name in in_grid) else ""
    raise InputError(f"{file}: {grid}{path}: {text}")
