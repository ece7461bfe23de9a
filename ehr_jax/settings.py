"""Typed `key=value` overrides of frozen config dataclasses. An unknown key is an error."""

import dataclasses
import math
import typing
from collections.abc import Mapping, Sequence
from typing import Any

from ehr_jax.errors import UserError, unknown_name

type Settings = Mapping[str, Any]
_BOOLEANS = {"true": True, "false": False, "1": True, "0": False}


def require(config: object, name: str, holds: bool, expected: str) -> None:
    """Raises `UserError` unless a condition on the setting holds, saying what was expected."""
    if not holds:
        raise UserError(f"The setting {name} must be {expected}, not {getattr(config, name)!r}.")


def require_at_least(config: object, lowest: int, *names: str) -> None:
    """Requires each named setting to be `lowest` or more."""
    for name in names:
        require(config, name, getattr(config, name) >= lowest, f"{lowest} or more")


def require_fraction(config: object, *names: str) -> None:
    """Requires each named setting to lie in [0, 1)."""
    for name in names:
        require(config, name, 0 <= getattr(config, name) < 1, "at least 0 and below 1")


def parse_assignments(assignments: Sequence[str]) -> dict[str, str]:
    """The keys and values of texts such as `width=128`."""
    settings = {}
    for assignment in assignments:
        key, equals, value = assignment.partition("=")
        if not equals:
            raise UserError(f"A setting is written --set=key=value, not {assignment!r}.")
        settings[key.strip()] = value.strip()
    return settings


def check_fields(configs: Sequence[type]) -> None:
    """Refuses configs that a stored run could not keep, since it keeps settings by name as text."""
    owners: dict[str, type] = {}
    for config in configs:
        if not dataclasses.is_dataclass(config):
            raise UserError(f"A model's config must be a frozen dataclass, unlike {config}.")
        types = typing.get_type_hints(config)
        for field in dataclasses.fields(config):
            name, kind = f"{config.__name__}.{field.name}", types[field.name]
            if (owner := owners.setdefault(field.name, config)) is not config:
                raise UserError(
                    f"{name} would clash with {owner.__name__}.{field.name}. Rename it, or change "
                    "that setting's default with the ModelSpec's preset."
                )
            if not _is_storable(kind):
                raise UserError(f"{name} must be a bool, int, float or str, or a tuple of one.")
            if field.default is field.default_factory is dataclasses.MISSING:
                raise UserError(f"{name} needs a default.")
        for name, default in vars(config()).items():
            _typed(name, default, types[name])


def _is_storable(kind: Any) -> bool:
    kinds = {*typing.get_args(kind)} - {...} if typing.get_origin(kind) is tuple else {kind}
    return len(kinds) == 1 and kinds <= {bool, int, float, str}


def override(configs: Sequence[Any], settings: Settings) -> list[Any]:
    """Applies each setting, given as a value or as text, to the config with that field."""
    types = [typing.get_type_hints(type(config)) for config in configs]
    known = {name for fields in types for name in fields}
    for key in settings.keys() - known:
        raise unknown_name("setting", key, known)
    return [
        dataclasses.replace(
            config,
            **{key: _typed(key, settings[key], fields[key]) for key in fields if key in settings},
        )
        for config, fields in zip(configs, types, strict=True)
    ]


def _typed(key: str, value: Any, kind: Any) -> Any:
    if typing.get_origin(kind) is tuple:
        items = value if isinstance(value, list | tuple) else filter(None, str(value).split(","))
        return tuple(_typed(key, item, typing.get_args(kind)[0]) for item in items)
    text = str(value).strip()
    try:
        typed = _BOOLEANS[text.lower()] if kind is bool else kind(text)
        if kind is float and not math.isfinite(typed):
            raise ValueError(text)
    except KeyError, ValueError:
        expected = {bool: "true or false", int: "a whole number", float: "a number"}[kind]
        raise UserError(f"The setting {key} must be {expected}, not {value!r}.") from None
    return typed
