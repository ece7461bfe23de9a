"""Scores for groups of test patients and of labels. Small groups are withheld."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from jaxtyping import Bool, Float, Int

from ehr_jax.metrics.labels import LabelSets, rare_labels, ratio
from ehr_jax.metrics.weighted import Metric
from ehr_jax.task import Examples, Frequency

FEWEST_PATIENTS = 11
_HISTORIES = (0, 1, 2, 3, 5, 10)
_AGES = (0, 40, 65, 80)

type Members = Bool[np.ndarray, " examples"]
type LabelGroup = tuple[str, str]  # What labels are grouped by, and the group's name.


def label_groups(examples: Examples, frequency: Frequency) -> dict[LabelGroup, LabelSets]:
    """The scored examples' true labels that fall in each group."""
    truth = examples.truth & examples.scored[:, None]
    rare, seen = rare_labels(frequency)[None], examples.recency().astype(bool).toarray()
    return {
        ("Label rarity", "common"): truth & ~rare,
        ("Label rarity", "rare"): truth & rare,
        ("Label history", "recurring"): truth & seen,
        ("Label history", "new"): truth & ~seen,
    }


class Subgroups:
    """Rows of scores for groups. Each has the mean over seeds, or None if the group is withheld."""

    def __init__(self, test: Examples) -> None:
        self._patient, self._scored = test.patient, test.scored
        sexes = test.inputs.sexes[test.rows]
        self._groups = {
            "Earlier visits": _bands(test.earlier_visits, _HISTORIES),
            "Sex": {"female": sexes == "F", "male": sexes == "M"},
            "Age": _bands(test.inputs.ages[test.rows], _AGES),
        }

    def of_examples(self, name: str, seeds: Sequence[Metric]) -> list[dict[str, Any]]:
        """The named metric, by length of history, sex and age."""
        rows = []
        for title, groups in self._groups.items():
            members = {key: group & self._scored for key, group in groups.items()}
            weights = np.array([self._weights(group) for group in members.values()])
            values = np.mean([metric(weights) for metric in seeds], axis=0)
            rows += self._rows(title, name, members, values)
        return rows

    def of_labels(self, seeds: Sequence[Mapping[LabelGroup, Metric]]) -> list[dict[str, Any]]:
        """The pooled recall of each of the `label_groups`."""
        rows = []
        for title, keys in itertools.groupby(seeds[0], key=lambda key: key[0]):
            recalls = {key[1]: [seed[key] for seed in seeds] for key in keys}
            members = {name: own[0].terms[:, -1] > 0 for name, own in recalls.items()}
            values = np.mean([[metric.value for metric in own] for own in recalls.values()], axis=1)
            rows += self._rows(title, "recall", members, values)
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
