"""What layers and the trainer share about devices: the data axis, and the precision of products."""

from collections.abc import Callable

import jax
from jaxtyping import PyTree

DATA = "data"  # The mesh axis over which rows are spread.


def in_float32(function: Callable[..., PyTree]) -> Callable[..., PyTree]:
    """Wraps a function so that its matrix products have full float32 precision.

    By default a TPU multiplies float32 as bfloat16, and a recent GPU as TensorFloat-32.
    """

    def precise(*arguments: PyTree) -> PyTree:
        with jax.default_matmul_precision(None if jax.default_backend() == "cpu" else "float32"):
            return function(*arguments)

    return precise


def jit(function: Callable[..., PyTree]) -> Callable[..., PyTree]:
    """Compiles a function as `jax.jit` does, with full float32 products on every device."""
    return jax.jit(in_float32(function))
