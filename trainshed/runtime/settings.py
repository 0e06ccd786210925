"""The base of every settings class, and the value types that several of them share."""

import re
from collections.abc import Callable, Iterable
from datetime import timedelta
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, PlainSerializer, TypeAdapter

_SECONDS = {"week": 604_800, "day": 86_400, "hour": 3_600, "minute": 60, "second": 1}


class Settings(BaseModel):
    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True, defer_build=True
    )


def amount_and_unit(text: Any, units: list[str]) -> tuple[float, str]:
    """Read '3 days', '1 day', '3d' or '2M tokens'."""
    match = re.fullmatch(r"(\d+(?:\.\d+)?)(?:([kmgt])\s)?\s*([a-z]+?)s?", str(text).strip().lower().replace("_", ""))
    if match:
        for unit in units:
            if unit.startswith(match[3]):
                return float(match[1]) * 1_000 ** " kmgt".index(match[2] or " "), unit
    raise ValueError(f"should be a number and a unit: {', '.join(f'{unit}s' for unit in units)}")


def _read_duration(value: Any) -> timedelta:
    if isinstance(value, timedelta):
        return value
    amount, unit = amount_and_unit(value, list(_SECONDS))
    return timedelta(seconds=amount * _SECONDS[unit])


def spell_duration(duration: timedelta) -> str:
    seconds = duration.total_seconds()
    unit = next((unit for unit, size in _SECONDS.items() if seconds and seconds % size == 0), "second")
    amount = seconds / _SECONDS[unit]
    return f"{amount:.15g} {unit}{'' if amount == 1 else 's'}"


def as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def one_of(names: Callable[[], Iterable[str]]) -> BeforeValidator:
    """As `Literal`, for the names in a table, which is not loaded until a recipe has the setting."""
    return BeforeValidator(lambda value: TypeAdapter(Literal[tuple(names())]).validate_python(value))  # type: ignore[arg-type]


Duration = Annotated[timedelta, BeforeValidator(_read_duration), PlainSerializer(spell_duration)]
Names = Annotated[list[str], BeforeValidator(as_list)]
