"""What layers and the trainer agree on about devices: the axis of rows, and the precision."""

from collections.abc import Callable

import jax
from jaxtyping import PyTree

DATA = "data"  # The mesh axis over which rows are spread.


def in_float32(function: Callable[..., PyTree]) -> Callable[..., PyTree]:
    """The function with float32 products.

    By default a TPU multiplies float32 as bfloat16, and a recent GPU as TensorFloat-32.
    """

    def precise(*arguments: PyTree) -> PyTree:
        with jax.default_matmul_precision(None if jax.default_backend() == "cpu" else "float32"):
            return function(*arguments)

    return precise


def jit(function: Callable[..., PyTree]) -> Callable[..., PyTree]:
    """`jax.jit`, with float32 products on every device."""
    return jax.jit(in_float32(function))
