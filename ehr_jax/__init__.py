"""What both tasks share, and the Python API. See docs/python.md.

Names are imported on first use, so that `--help` waits for neither JAX nor pandas.
"""

import importlib
from typing import TYPE_CHECKING, Any

from ehr_jax.errors import UserError

if TYPE_CHECKING:
    from ehr_jax.api import load, train
    from ehr_jax.model import Lesson, Model, ModelSpec, Output
    from ehr_jax.readers.records import Source
    from ehr_jax.registry import register
    from ehr_jax.run import Run

__all__ = [
    "Lesson",
    "Model",
    "ModelSpec",
    "Output",
    "Run",
    "Source",
    "UserError",
    "load",
    "register",
    "train",
]
_MODULES = {
    **dict.fromkeys(["load", "train"], "api"),
    **dict.fromkeys(["Lesson", "Model", "ModelSpec", "Output"], "model"),
    "register": "registry",
    "Run": "run",
    "Source": "readers.records",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
