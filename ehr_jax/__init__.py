"""What both tasks share, and the Python API. See docs/python.md.

Names are imported on first use, so that `--help` waits for neither JAX nor pandas.
"""

from ehr_jax.errors import UserError
lazy from ehr_jax.api import load, train
lazy from ehr_jax.model import Lesson, Model, ModelSpec, Output
lazy from ehr_jax.readers.records import Source
lazy from ehr_jax.registry import register
lazy from ehr_jax.run import Run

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
