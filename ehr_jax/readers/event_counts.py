"""Counts the repeats of each event, so that memory grows with events and not with source rows."""

from typing import NamedTuple

import numpy as np

NO_RANK = np.iinfo(np.int16).max


class EventCounts(NamedTuple):
    """Events and their counts, as parallel integer arrays.

    Attributes:
        visit: The number of each event's visit.
        concept: The number of its combination of kind, system, code and route.
        rows: How many source rows it stands for.
        rank: Its place in its visit's list of codes, or `NO_RANK`.
    """

    visit: np.ndarray
    concept: np.ndarray
    rows: np.ndarray
    rank: np.ndarray

    @classmethod
    def unranked(cls, visit: np.ndarray, concept: np.ndarray, rows: np.ndarray) -> EventCounts:
        """Events that have no rank, as drugs do not."""
        return cls(visit, concept, rows, np.full(len(visit), NO_RANK, np.int16))

    @classmethod
    def join(cls, parts: list[EventCounts]) -> EventCounts:
        """Concatenates the parts, of which there may be none."""
        empty = cls(*(np.empty(0, dtype) for dtype in (np.int32, np.int32, np.int32, np.int16)))
        return cls(*map(np.concatenate, zip(empty, *parts, strict=True)))

    def collapsed(self) -> EventCounts:
        """Merges repeats, adding their counts and keeping the lowest rank. Sorts by visit."""
        key, order = _sorted(self.visit * np.int64(self.concept.max(initial=0) + 1) + self.concept)
        is_first = np.ones(len(key), bool)
        is_first[1:] = key[1:] != key[:-1]
        del key
        starts = np.flatnonzero(is_first)
        firsts = order[starts]
        return EventCounts(
            self.visit[firsts],
            self.concept[firsts],
            np.add.reduceat(self.rows[order], starts, dtype=np.int32),
            np.minimum.reduceat(self.rank[order], starts),
        )


def _sorted(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Sorts the keys, which it may overwrite, and also returns the place that each came from."""
    place_bits = len(keys).bit_length()
    if int(keys.max(initial=0)).bit_length() + place_bits > 63:
        order = keys.argsort()
        return keys[order], order
    # Sorting keys that carry their place is several times quicker than argsort.
    keys <<= place_bits
    keys |= np.arange(len(keys), dtype=np.uint32)
    keys.sort()
    order = keys & ((1 << place_bits) - 1)
    keys >>= place_bits
    return keys, order
