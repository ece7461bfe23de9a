"""The sets of `frequency` and `repeat`. These functions take NumPy and JAX arrays alike."""

from typing import Any


def usual(frequency: Any) -> Any:
    """The drugs on over half of the training targets, or else the commonest."""
    labels = frequency.__array_namespace__().arange(len(frequency))
    return (frequency > 0.5) | (labels == frequency.argmax())


def repeated(previous: Any, known: Any, frequency: Any) -> Any:
    """The previous visit's drugs where they are `known`, even if there were none.

    Elsewhere it is the usual drugs, or none if that is likelier than the commonest drug.
    """
    guess = usual(frequency) & ((1 - frequency).prod() <= frequency.max())
    return previous | (guess[None] & ~known[:, None])


def repeated_if_any(previous: Any, frequency: Any) -> Any:
    """The previous visit's drugs, or the usual ones if there were none."""
    return previous | (usual(frequency)[None] & ~previous.any(axis=1, keepdims=True))
