"""Lets several hosts fail together, where one would otherwise wait for another for ever."""

import contextlib
from collections.abc import Iterator

import jax
import numpy as np
from jax.experimental import multihost_utils

from ehr_jax.errors import UserError


@contextlib.contextmanager
def together() -> Iterator[None]:
    """Ends once every host has run the block, and raises on all if it raised on any."""
    try:
        yield
    except Exception:
        _failed_hosts(failed=True)
        raise
    if hosts := _failed_hosts(failed=False):
        raise UserError(f"Host {hosts[0]} stopped with an error. Its output says why.")


def _failed_hosts(*, failed: bool) -> list[int]:
    if jax.process_count() == 1:
        return []
    return np.flatnonzero(multihost_utils.process_allgather(np.array(failed))).tolist()
