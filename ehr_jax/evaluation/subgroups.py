"""Scores for groups of test patients and of labels. Small groups are withheld."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy import sparse

from ehr_jax.cohort.visits import ranges
from ehr_jax.evaluation.results import Judged
from ehr_jax.metrics.labels import ratio, top
from ehr_jax.metrics.weighted import rare_labels
from ehr_jax.task import Examples, LabelSets, Task

FEWEST_PATIENTS = 11
RECALLED_LABELS = 10
_HISTORIES = (0, 1, 2, 3, 5, 10)
_AGES = (0, 40, 65, 80)

Members = Bool[np.ndarray, " examples"]


class Subgroups:
    """Groups of examples get the task's selection metric, and groups of labels a pooled recall."""

    def __init__(self, task: Task, test: Examples, frequency: Float[np.ndarray, " labels"]) -> None:
        self._task, self._patient, self._scored = task, test.patient, test.scored
        inputs, rows = test.inputs, test.rows
        earlier = inputs.position[rows] + (not task.recommends)
        sexes = {"female": inputs.sexes[rows] == "F", "male": inputs.sexes[rows] == "M"}
        self._examples = {
            "Earlier visits": _bands(earlier, _HISTORIES),
            "Sex": sexes,
            "Age": _bands(inputs.ages[rows], _AGES),
        }
        truth = test.truth & test.scored[:, None]
        rare, seen = rare_labels(frequency)[None], _in_history(test)
        self._labels = {
            "Label rarity": {"common": truth & ~rare, "rare": truth & rare},
            "Label history": {"recurring": truth & seen, "new": truth & ~seen},
        }

    def scores(self, seeds: Sequence[Judged]) -> list[dict[str, Any]]:
        """A row for each group that has patients, with the mean over seeds; None if withheld."""
        rows, metric = [], self._task.selection_metric
        for title, groups in self._examples.items():
            members = {name: group & self._scored for name, group in groups.items()}
            weights = np.array([self._weights(group) for group in members.values()])
            values = np.mean([seed.measures[metric](weights) for seed in seeds], axis=0)
            rows += self._rows(title, metric, members, values)
        found = [
            chosen if self._task.recommends else top(scores, RECALLED_LABELS)
            for (scores, chosen), _ in seeds
        ]
        for title, groups in self._labels.items():
            hits = [[np.count_nonzero(own & sets) for own in found] for sets in groups.values()]
            totals = np.array([np.count_nonzero(sets) for sets in groups.values()])
            members = {name: sets.any(axis=1) for name, sets in groups.items()}
            rows += self._rows(title, "recall", members, ratio(np.mean(hits, axis=1), totals))
        return rows

    def _weights(self, group: Members) -> Float[np.ndarray, " examples"]:
        """Each patient counts once, however few of their visits are in the group."""
        scored, inside = (np.bincount(self._patient, mask) for mask in (self._scored, group))
        return group * ratio(scored, inside)[self._patient]

    def _rows(
        self, title: str, metric: str, members: Mapping[str, Members], values: np.ndarray
    ) -> list[dict[str, Any]]:
        shown = large_enough(members, self._patient, self._scored)
        return [
            {"by": title, "group": name, "metric": metric, "patients": shown.get(name)}
            | {"value": float(value) if name in shown else None}
            for (name, group), value in zip(members.items(), values, strict=True)
            if group.any()
        ]


def large_enough(
    groups: Mapping[str, Members], patient: Int[np.ndarray, " examples"], everyone: Members
) -> dict[str, int]:
    """The patients of each group that may be shown.

    The overall score gives away whatever is left over, so that must not be a small group either.
    """
    sizes = {name: len(np.unique(patient[group])) for name, group in groups.items()}
    shown = {name: size for name, size in sizes.items() if size >= FEWEST_PATIENTS}
    while shown:
        rest = everyone & ~np.any([groups[name] for name in shown], axis=0)
        rest |= np.any(
            [np.zeros_like(rest), *(groups[n] for n in groups if n not in shown)], axis=0
        )
        if not 0 < len(np.unique(patient[rest])) < FEWEST_PATIENTS:
            break
        del shown[min(shown, key=shown.__getitem__)]
    return shown


def _bands(values: np.ndarray, starts: Sequence[int]) -> dict[str, Members]:
    bands = {
        f"{low}" if high == low + 1 else f"{low} to {high - 1}": (values >= low) & (values < high)
        for low, high in itertools.pairwise(starts)
    }
    return bands | {f"{starts[-1]} or more": values >= starts[-1]}


def _in_history(examples: Examples) -> LabelSets:
    inputs = examples.inputs
    lengths = inputs.position[examples.rows] + 1
    rows = ranges(inputs.first[examples.patient], lengths)
    entries = np.ones(len(rows)), rows, np.r_[0, lengths.cumsum()]
    visible = sparse.csr_array(entries, shape=(len(examples), len(inputs)))
    return (visible @ inputs.codes[examples.label_kind]).astype(bool).toarray()
