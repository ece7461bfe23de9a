"""Maps a function of one seed over many, and compiles it once per batch shape."""

import contextlib
import os
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import psutil
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxtyping import PyTree

from ehr_jax.layers.hardware import in_float32
from ehr_jax.training import devices

# A job on a shared node may own far less than the cores and memory that it can see.
_MOST_AT_ONCE = 8


def takes_turns() -> bool:
    """Whether members run apart, not mapped.

    On one CPU they train sooner that way, and a stopped one costs nothing.
    """
    return jax.default_backend() == "cpu" and jax.device_count() == 1


def groups(members: int, *, apart: bool = False) -> list[range]:
    """The members that are mapped together. With `apart`, each is alone."""
    size = 1 if apart or takes_turns() else members
    return [range(start, start + size) for start in range(0, members, size)]


def part(tree: PyTree, group: range) -> PyTree:
    """A group's share of a tree with a leading axis of members."""
    return jax.tree.map(
        lambda leaf: leaf if len(leaf) == len(group) else leaf[group.start : group.stop], tree
    )


class OverSeeds:
    """`function(per_seed, *shared)`, jitted, where `per_seed` gains a leading axis of seeds.

    Seeds are vmapped in the largest groups that memory allows. Results do not depend on that.

    Args:
        donate: Whether a call may overwrite `per_seed`.
        once: Whether it runs too seldom to repay the compiler's optimisations.
        local: Whether to keep to one device, so that a host can call it alone.
    """

    def __init__(
        self,
        function: Callable[..., PyTree],
        *,
        donate: bool = False,
        once: bool = False,
        local: bool = False,
    ) -> None:
        self._function, self._donated = function, (0,) if donate else ()
        self._local = local
        hasty = once and jax.default_backend() == "cpu"
        self._options: dict[str, Any] = {"xla_backend_optimization_level": 0} if hasty else {}
        self._compiled: dict[tuple, Any] = {}
        self._at_once: dict[Any, int] = {}
        self.compile_s = 0.0

    def __call__(self, per_seed: PyTree, *shared: PyTree) -> PyTree:
        mesh = None
        if jax.device_count() > 1 and not self._local:
            mesh = devices.mesh(len(jax.tree.leaves(per_seed)[0]))
            per_seed = devices.place(per_seed, mesh, devices.MEMBERS)
            shared = devices.place(shared, mesh)
        return self._executable(mesh, per_seed, shared)(per_seed, *shared)

    def each(self, parts: Sequence[PyTree], *shared: PyTree) -> list[PyTree]:
        """Calls it on each group, on as many at once as cores and memory allow.

        XLA runs one thread's calls in order, and most of a small step on one core.
        """
        if len(parts) == 1:
            return [self(parts[0], *shared)]
        compiled = self._executable(None, parts[0], shared)
        shared = jax.device_put(shared)
        if compiled not in self._at_once:
            fit = _copies_that_fit(compiled, 1)
            self._at_once[compiled] = min(os.process_cpu_count() or 1, _MOST_AT_ONCE, fit)
        with ThreadPoolExecutor(self._at_once[compiled]) as threads:
            return [*threads.map(lambda own: jax.block_until_ready(compiled(own, *shared)), parts)]

    def _executable(self, mesh: Mesh | None, per_seed: PyTree, shared: PyTree) -> Any:
        shapes = tuple(leaf.shape for leaf in jax.tree.leaves((per_seed, shared)))
        if shapes not in self._compiled:
            jax.block_until_ready(per_seed)  # Earlier steps must not run on the compiler's clock.
            start = time.perf_counter()
            self._compiled[shapes] = self._fitting(mesh, per_seed, shared)
            self.compile_s += time.perf_counter() - start
        return self._compiled[shapes]

    def _fitting(self, mesh: Mesh | None, per_seed: PyTree, shared: PyTree) -> Any:
        seeds = len(jax.tree.leaves(per_seed)[0])
        compiled = self._compile(seeds, mesh, per_seed, shared)
        if seeds == 1 or jax.process_count() > 1:  # Hosts might not agree on their free memory.
            return compiled
        group = _copies_that_fit(compiled, seeds)
        return compiled if group >= seeds else self._compile(group, mesh, per_seed, shared)

    def _compile(self, group: int, mesh: Mesh | None, per_seed: PyTree, shared: PyTree) -> Any:
        seeds = len(jax.tree.leaves(per_seed)[0])

        def mapped(per_seed: PyTree, *shared: PyTree) -> PyTree:
            def one_seed(own: PyTree) -> PyTree:
                return in_float32(self._function)(own, *shared)

            if seeds == 1:
                # Even a batch axis of one keeps XLA from its best CPU kernels.
                result = one_seed(jax.tree.map(lambda leaf: leaf[0], per_seed))
                return jax.tree.map(lambda leaf: leaf[None], result)
            if group == seeds:
                return jax.vmap(one_seed, spmd_axis_name=mesh and devices.MEMBERS)(per_seed)
            return jax.lax.map(one_seed, per_seed, batch_size=group if group > 1 else None)

        by_seed = mesh and NamedSharding(mesh, PartitionSpec(devices.MEMBERS))
        jitted = jax.jit(mapped, donate_argnums=self._donated, out_shardings=by_seed)
        with jax.set_mesh(mesh) if mesh else contextlib.nullcontext():
            return jitted.lower(per_seed, *shared).compile(self._options)


def _copies_that_fit(compiled: Any, seeds: int) -> int:
    """How many seeds' scratch fits in memory, given a function compiled for `seeds` of them."""
    scratch = compiled.memory_analysis().temp_size_in_bytes
    return max(1, seeds * memory_budget() // max(scratch, 1))


def memory_budget() -> int:
    """Half of the device's free bytes."""
    device = jax.local_devices()[0].memory_stats()
    if device:
        return (device["bytes_limit"] - device["bytes_in_use"]) // 2
    return psutil.virtual_memory().available // 2
