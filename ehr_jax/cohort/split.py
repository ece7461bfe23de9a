"""Splits patients by a hash of their id, so that neither row order nor process matters."""

import hashlib
from collections.abc import Sequence

import numpy as np
from jaxtyping import Int, Shaped

TRAIN, VALIDATION, TEST = range(3)


def hash_ranks(ids: Shaped[np.ndarray, " patients"], salt: str) -> Int[np.ndarray, " patients"]:
    """Each id's place in a pseudo-random order, which the salt decides."""
    digests = b"".join(
        hashlib.blake2b(f"{salt}:{name}".encode(), digest_size=8).digest() for name in ids.tolist()
    )
    return np.frombuffer(digests, ">u8").argsort(kind="stable").argsort()


def split_patients(
    ids: Shaped[np.ndarray, " patients"], shares: Sequence[int], seed: int
) -> Int[np.ndarray, " patients"]:
    """`TRAIN`, `VALIDATION` or `TEST` for each of three or more patients; none stays empty."""
    count = len(ids)
    test = min(max(1, round(count * shares[TEST] / sum(shares))), count - 2)
    validation = min(max(1, round(count * shares[VALIDATION] / sum(shares))), count - test - 1)
    cuts = [count - validation - test, count - test]
    return np.searchsorted(cuts, hash_ranks(ids, str(seed)), side="right")
