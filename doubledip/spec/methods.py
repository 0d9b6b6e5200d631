"""What attacks and defenses share: how they are named in settings, in results and in the store."""

import inspect
import re
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, TypeVar

from doubledip.errors import InputError, suggest
from doubledip.spec import code
from doubledip.spec.settings import Settings


class Method(Settings):
    """An attack or a defense, written `name`, `{name: value}` or `{name: {setting: value}}`.

    Its fields are its settings. A user's own is written `FILE.py:CLASS` in place of `name`.
    """

    #: What results call it. The default is the class's name in lower case.
    name: ClassVar[str]
    #: Raise it when the algorithm changes. Stored rows are then outdated, and `run` computes them again.
    version: ClassVar[int] = 1
    #: The setting that `{name: value}` gives.
    shorthand: ClassVar[str | None] = None

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if "name" not in vars(cls):
            cls.name = cls.__name__.lower()

    @classmethod
    def summary(cls) -> str:
        """What reports say that it does: the first paragraph of the class's own docstring."""
        return " ".join(inspect.cleandoc(cls.__doc__ or "").partition("\n\n")[0].split())

    @property
    def label(self) -> str:
        """How results name it: `selena`, `l2(0.1)`, `dp(epsilon=8, clip=2)`."""
        shown = {
            field: f"{value:.12g}" if isinstance(value, float) else str(value)
            for field, value in self.model_dump(exclude_none=True).items()
            if field == self.shorthand
            or value != getattr(type(self).model_fields.get(field), "default", None)
        }
        if list(shown) == [self.shorthand]:
            return f"{self.name}({next(iter(shown.values()))})"
        return f"{self.name}({', '.join(f'{k}={v}' for k, v in shown.items())})" if shown else self.name

    @property
    def file(self) -> str | None:
        """The user's file that defines it, named by its content; None for a built-in method."""
        return code.defining_file(type(self))

    @property
    def reference(self) -> str:
        """What `parse_method` takes to find its class again."""
        return f"{self.file}:{type(self).__name__}" if self.file else self.name

    @property
    def identity(self) -> tuple[Any, ...]:
        """All that determines its output, for the names in the store."""
        # A user's class may extend a built-in method, whose version then counts too.
        versions = [vars(kind)["version"] for kind in type(self).__mro__ if "version" in vars(kind)]
        return self.reference, versions, self.model_dump(mode="json")


M = TypeVar("M", bound=Method)
#: From `FILE.py:NAME` as typed to its pinned form; see `code.pin`.
Pin = Callable[[str], str]


def parse_method(value: object, base: type[M], built_in: Mapping[str, type[M]], pin: Pin | None = None) -> M:
    """Build the method that a setting names. Raises ValueError, as pydantic validators do."""
    if isinstance(value, base):
        return value
    if isinstance(value, str):
        value = {value: {}}
    if not isinstance(value, Mapping) or len(value) != 1:
        raise ValueError(f"{value!r} is not one method; write name, or {{name: {{setting: value}}}}")
    ((name, options),) = value.items()
    if code.is_reference(str(name)):
        kind = _user_class(name, base, built_in, pin or code.pin)
    elif name in built_in:
        kind = built_in[name]
    else:
        raise ValueError(f'"{name}" is unknown; {suggest(str(name), [*built_in, "FILE.py:NAME"])}')
    if not isinstance(options, Mapping | None):
        if kind.shorthand is None:
            raise ValueError(f"{name} takes named settings; write {{{name}: {{setting: value}}}}")
        options = {kind.shorthand: options}
    if kind.model_config["extra"] == "forbid":
        for option in options or {}:
            if option not in kind.model_fields:
                remedy = suggest(str(option), kind.model_fields) if kind.model_fields else "it has none"
                raise ValueError(f'{name} has no setting "{option}"; {remedy}')
    return kind.model_validate(options or {})


def _user_class(typed: str, base: type[M], built_in: Mapping[str, type[M]], pin: Pin) -> type[M]:
    try:
        kind = code.load(pin(typed))
    except InputError as error:
        raise ValueError(str(error)) from error
    if not (isinstance(kind, type) and issubclass(kind, base) and code.defining_file(kind)):
        raise ValueError(f"{typed} is not a subclass of doubledip.{base.__name__} that this file defines")
    if missing := sorted(kind.__abstractmethods__):
        raise ValueError(f"{typed} has no method `{missing[0]}`; define it")
    # Its name becomes part of result columns such as `asr_NAME`, which must not be mistaken for others.
    reserved = rf"(.*_)?(low|high|any|canaries|proven|groups)|art_.*|{'|'.join(built_in)}"
    if not re.fullmatch(r"[a-z][a-z0-9_]*", kind.name) or re.fullmatch(reserved, kind.name):
        raise ValueError(
            f'{typed} cannot be called "{kind.name}"; give the class a `name` of lower-case letters, '
            "digits and _ that doubledip does not use"
        )
    return kind
