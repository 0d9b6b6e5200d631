"""The base of every settings object: frozen, typed and validated once."""

from typing import Any

from pydantic import BaseModel, ConfigDict, ValidationInfo, field_validator


class Settings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    @field_validator("*", mode="before")
    @classmethod
    def _refuse_booleans_as_numbers(cls, value: object, info: ValidationInfo) -> object:
        if isinstance(value, bool) and "bool" not in str(cls.model_fields[info.field_name or ""].annotation):
            raise ValueError(f"{str(value).lower()} is not a value of this setting; give a number or a name")
        return value


def listed(value: object) -> list[Any]:
    """A single value stands for a list of one."""
    return list(value) if isinstance(value, list | tuple) else [value]
