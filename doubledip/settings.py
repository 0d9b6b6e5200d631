"""The base of every settings object: frozen, typed and validated once."""

from collections.abc import Mapping
from typing import Any, ClassVar, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationInfo, field_validator

from doubledip.errors import suggest


class Settings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    @field_validator("*", mode="before")
    @classmethod
    def _refuse_booleans_as_numbers(cls, value: object, info: ValidationInfo) -> object:
        if isinstance(value, bool) and "bool" not in str(cls.model_fields[info.field_name or ""].annotation):
            raise ValueError(f"{str(value).lower()} is not a value of this setting; give a number or a name")
        return value


class Method(Settings):
    """An attack or a defense, written `name`, `{name: value}` or `{name: {setting: value}}`."""

    name: ClassVar[str]
    #: Raise it when the algorithm changes, so that stored results are computed again.
    version: ClassVar[int] = 1
    #: The setting that `{name: value}` gives.
    shorthand: ClassVar[str | None] = None

    @property
    def label(self) -> str:
        """How results name it: `selena`, `l2(0.1)`, `dp(epsilon=8, clip=2)`."""
        shown = {
            field: f"{value:.12g}" if isinstance(value, float) else str(value)
            for field, value in self.model_dump().items()
            if field == self.shorthand
            or value != getattr(type(self).model_fields.get(field), "default", None)
        }
        if list(shown) == [self.shorthand]:
            return f"{self.name}({next(iter(shown.values()))})"
        return f"{self.name}({', '.join(f'{k}={v}' for k, v in shown.items())})" if shown else self.name

    @property
    def identity(self) -> tuple[str, int, dict[str, Any]]:
        """All that determines its output, for `keys.key`."""
        return self.name, self.version, self.model_dump(mode="json")


M = TypeVar("M", bound=Method)


def parse_method(value: object, registry: Mapping[str, type[M]]) -> M:
    """Build the method that a sweep file names. Raises ValueError, as pydantic validators do."""
    if isinstance(value, str):
        value = {value: {}}
    if not isinstance(value, Mapping) or len(value) != 1:
        raise ValueError(f"{value!r} is not one method; write name, or {{name: {{setting: value}}}}")
    ((name, options),) = value.items()
    if name not in registry:
        raise ValueError(f'"{name}" is unknown; {suggest(str(name), registry)}')
    kind = registry[name]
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
