"""Packs whole patients into batches of a few fixed shapes, so that a step compiles few times."""

import dataclasses
import functools
from collections.abc import Iterator, Mapping

import numpy as np
from jaxtyping import Bool, Int

Budget = Mapping[str, int]
PatientIndices = Int[np.ndarray, " patients"]
_CLASS_RATIO = 4
_STANDARD_VISITS = 8 * _CLASS_RATIO ** np.arange(12)
_FULL_STANDARD_BATCH = 128


@dataclasses.dataclass(frozen=True)
class _SizeClass:
    members: PatientIndices
    budget: Budget


class Packer:
    """Groups patients by history length, and fills each batch to its group's budget.

    A long history thus enlarges only the batches of its own group.
    """

    def __init__(
        self,
        needs: Mapping[str, Int[np.ndarray, " patients"]],
        batch_size: int,
        *,
        short: int,
        room: Mapping[str, int],
        widths: Mapping[str, Int[np.ndarray, " patients"]] | None = None,
    ) -> None:
        """
        Args:
            needs: The slots that each patient takes along each padded axis; one is `visits`.
            batch_size: About how many visits go in a batch of the first group; 0 for all.
            short: Histories up to this long form the first group.
            room: The slots per visit that standard shapes have along an axis, if not one.
            widths: Like `needs`, for axes that hold a batch's greatest need, not their sum.
        """
        self._needs, self._room = dict(needs), {axis: room.get(axis, 1) for axis in needs}
        self._batch_size, self._short = batch_size, short
        self._widths = {"longest": needs["visits"], **(widths or {})}

    @functools.cached_property
    def _classes(self) -> list[_SizeClass]:
        lengths, batch_size, short = self._needs["visits"], self._batch_size, self._short
        limits = []
        while batch_size and 2 * short < lengths.max():
            limits.append(short)
            short *= _CLASS_RATIO
        groups = np.searchsorted(limits, lengths)
        return [self._size_class(np.flatnonzero(groups == g), g) for g in np.unique(groups)]

    def _size_class(self, members: PatientIndices, group: int) -> _SizeClass:
        lengths = self._needs["visits"][members]
        # A visit of a longer history costs more, so fewer go in a batch.
        patients = self._batch_size / 2**group / lengths.mean() or len(members)
        if group:
            # Every batch pays for room for the neediest patient, so enough others should fill it.
            own = [needs[members] for needs in self._needs.values()]
            filling = max(needs.max() / needs.mean() for needs in own if needs.any())
            patients = max(patients, min(filling, 2 * lengths.max() / lengths.mean()))
        budget = {axis: int(widths[members].max()) for axis, widths in self._widths.items()}
        for axis, all_needs in self._needs.items():
            needs = all_needs[members]
            # One deviation of slack, so that no single axis ends most batches early.
            typical = np.ceil(patients * needs.mean() + np.sqrt(patients) * needs.std())
            budget[axis] = int(np.clip(typical, needs.max(), needs.sum()))
        return _SizeClass(members, budget)

    def plan(
        self, chosen: Bool[np.ndarray, " patients"], rng: np.random.Generator | None = None
    ) -> list[tuple[PatientIndices, Budget]]:
        """Each batch's patients and budget, covering the chosen once; shuffled if given `rng`."""
        batches = []
        for size_class in self._classes:
            members = size_class.members[chosen[size_class.members]]
            members = rng.permutation(members) if rng else members
            batches += [(part, size_class.budget) for part in self._cut(members, size_class.budget)]
        return [batches[i] for i in rng.permutation(len(batches))] if rng else batches

    def standard_plan(self) -> list[tuple[PatientIndices, Budget]]:
        """All patients in shapes from a fixed ladder, so that other inputs reuse compilations."""

        def rung(size: np.ndarray) -> np.ndarray:
            return _STANDARD_VISITS[_STANDARD_VISITS.searchsorted(size)]

        size = np.max([needs / self._room[axis] for axis, needs in self._needs.items()], axis=0)
        longest = rung(self._needs["visits"])
        batches: list[tuple[PatientIndices, Budget]] = []
        for steps in np.unique(longest):
            members = np.flatnonzero(longest == steps)
            visits = rung(max(size[members].max(), min(size[members].sum(), _FULL_STANDARD_BATCH)))
            budget = {axis: int(visits * room) for axis, room in self._room.items()}
            budget |= {axis: int(rung(w[members].max())) for axis, w in self._widths.items()}
            batches += [(part, budget) for part in self._cut(members, budget)]
        return batches

    def _cut(self, members: PatientIndices, budget: Budget) -> Iterator[PatientIndices]:
        used = {axis: np.r_[0, needs[members].cumsum()] for axis, needs in self._needs.items()}
        start = 0
        while start < len(members):
            end = min(
                total.searchsorted(total[start] + budget[axis], side="right") - 1
                for axis, total in used.items()
            )
            yield members[start:end]
            start = end
