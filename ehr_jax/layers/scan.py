"""A scan whose step may use a module's parameters and dropout."""

from collections.abc import Callable

import flax.linen as nn
from jaxtyping import PyTree


def scan(
    module: nn.Module, step: Callable[..., tuple[PyTree, PyTree]], carry: PyTree, inputs: PyTree
) -> tuple[PyTree, PyTree]:
    """Runs `jax.lax.scan` on `step(module, carry, input)`, which may call the module's layers.

    All steps share the parameters, and each draws its own dropout mask.
    """
    lifted = nn.scan(
        step,
        variable_broadcast="params",
        split_rngs={"params": False, "noise": True},
        check_constancy_invariants=module.is_initializing(),
    )
    return lifted(module, carry, inputs)
