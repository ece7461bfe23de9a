"""Packs whole patients into batches of a few fixed shapes, so that a step compiles few times.

Each padded axis of a batch has a name, such as `visits` or `diagnosis`, and a position along it is
a slot. A patient with 3 visits and 20 diagnoses in all *needs* 3 slots of the first axis and 20 of
the second. A *budget*, such as `{"visits": 256, "diagnosis": 2100, "longest": 16}`, gives each axis
its number of slots. A batch takes patients until one more would exceed its budget, and the slots
that are left are padding. Batches with the same budget have the same shapes.
"""

import dataclasses
import functools
from collections.abc import Iterator, Mapping

import numpy as np
from jaxtyping import Bool, Int

Budget = Mapping[str, int]  # The number of slots along each padded axis of a batch.
PatientIndices = Int[np.ndarray, " patients"]
Plan = list[tuple[Int[np.ndarray, " _batch"], Budget]]  # Each batch's patients and budget.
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
        """Records what each patient needs. Budgets are worked out when a plan is asked for.

        Args:
            needs: The slots that each patient takes along each padded axis. One must be `visits`.
            batch_size: About how many visits go in a batch of the first group; 0 for all.
            short: Histories of up to this many visits form the first group.
            room: For `standard_plan`, the slots per visit along each axis. The default is one.
            widths: Like `needs`, for axes whose size is the greatest need in a batch, not the sum.
                `longest`, the length of the longest history, is always such an axis.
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
            # The budget must fit the largest patient, so a batch takes enough others to fill it.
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
    ) -> Plan:
        """Splits the chosen patients into batches, and returns each one's patients and budget.

        The budgets are fitted to all the patients, whichever are chosen. With `rng`, both the
        patients and the batches are shuffled.
        """
        batches = []
        for size_class in self._classes:
            members = size_class.members[chosen[size_class.members]]
            members = rng.permutation(members) if rng else members
            batches += [(part, size_class.budget) for part in self._cut(members, size_class.budget)]
        return [batches[i] for i in rng.permutation(len(batches))] if rng else batches

    def standard_plan(self) -> Plan:
        """Like `plan` for all patients, but with budgets from a fixed series of sizes.

        Prediction uses it, so that new patients can reuse what was compiled for earlier ones.
        """

        def round_up(size: np.ndarray) -> np.ndarray:
            return _STANDARD_VISITS[_STANDARD_VISITS.searchsorted(size)]

        size = np.max([needs / self._room[axis] for axis, needs in self._needs.items()], axis=0)
        longest = round_up(self._needs["visits"])
        batches: Plan = []
        for steps in np.unique(longest):
            members = np.flatnonzero(longest == steps)
            visits = round_up(
                max(size[members].max(), min(size[members].sum(), _FULL_STANDARD_BATCH))
            )
            budget = {axis: int(visits * room) for axis, room in self._room.items()}
            budget |= {axis: int(round_up(w[members].max())) for axis, w in self._widths.items()}
            batches += [(part, budget) for part in self._cut(members, budget)]
        return batches

    def _cut(self, members: PatientIndices, budget: Budget) -> Iterator[PatientIndices]:
        """Splits the patients, in order, into the longest runs that fit the budget."""
        used = {axis: np.r_[0, needs[members].cumsum()] for axis, needs in self._needs.items()}
        start = 0
        while start < len(members):
            end = min(
                total.searchsorted(total[start] + budget[axis], side="right") - 1
                for axis, total in used.items()
            )
            yield members[start:end]
            start = end
