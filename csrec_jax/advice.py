"""Turns a new patient's drug scores into a recommended set, with its interactions."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy
from jaxtyping import Bool, Float, Shaped

from ehr_jax.cohort.visits import Visits
from ehr_jax.errors import UserError, unknown_name
from ehr_jax.metrics.labels import LabelSets, Scores
from ehr_jax.task import Advice, Examples
from ehr_jax.terminology.atc import is_atc
from ehr_jax.terminology.formulary import load_formulary
from ehr_jax.terminology.interactions import SEVERITIES, Interactions
from ehr_jax.terminology.names import code_name
from ehr_jax.terminology.words import split_words

_LEVELS = ("none", *SEVERITIES)


class Limits(NamedTuple):
    """A user's limits on a recommended set: drugs or classes, and the worst interaction."""

    avoid: tuple[str, ...] = ()
    max_severity: str = ""


def advise(
    source: Visits, questions: Examples, margins: Scores, interactions: Interactions, limits: Limits
) -> Advice:
    """The recommended sets within the limits. `margins` is by how much scores pass the cut."""
    labels = questions.labels
    avoid = [code for entry in limits.avoid for code in _codes_to_avoid(entry, labels)]
    drugs, taken = _previous_drugs(source, avoid)
    allowed = ~_avoided(labels, avoid)
    wanted = (margins >= 0) & allowed
    chosen = wanted.copy()
    if limits.max_severity:
        if limits.max_severity not in _LEVELS:
            raise unknown_name("severity", limits.max_severity, _LEVELS)
        worst = _LEVELS.index(limits.max_severity)
        chosen &= ~(taken @ (_levels(interactions, drugs, labels) > worst))
        conflicts = _levels(interactions, labels, labels) > worst
        for patient in np.flatnonzero(((chosen @ conflicts) & chosen).any(axis=1)):
            chosen[patient] = best_set(margins[patient], chosen[patient], conflicts)
    notes = np.full(chosen.shape, "", object)
    # A drug that the limit withheld is listed with its interactions too, which say why.
    _note(notes, wanted, interactions, labels, labels, chosen, "recommended")
    within = np.strings.startswith(np.array(drugs, str)[None, :], np.array(labels)[:, None])
    others = taken & ~(chosen @ within)
    _note(notes, wanted, interactions, labels, drugs, others, "previous visit")
    return Advice(allowed, wanted, {"recommended": chosen, "interactions": notes})


def best_set(
    margins: Float[np.ndarray, " labels"],
    candidates: Bool[np.ndarray, " labels"],
    conflicts: Bool[np.ndarray, "labels labels"],
) -> Bool[np.ndarray, " labels"]:
    """The candidates with the greatest total margin among which no pair conflicts."""
    places = np.flatnonzero(candidates)
    first, second = np.nonzero(np.triu(conflicts[np.ix_(places, places)]))
    one_hot = np.eye(len(places))
    solution = scipy.optimize.milp(
        -1e-6 - margins[places].astype(float),  # A drug right at the threshold is still wanted.
        integrality=1,
        bounds=(0, 1),
        constraints=(one_hot[first] + one_hot[second], 0, 1),
        options={"mip_rel_gap": 0},
    )
    return np.isin(np.arange(len(margins)), places[solution.x > 0.5])


def _previous_drugs(
    source: Visits, avoid: Sequence[str]
) -> tuple[tuple[str, ...], Bool[np.ndarray, "patients drugs"]]:
    """They are taken to continue, unless they are avoided."""
    previous = source.codes["medication"][np.maximum(source.last - 1, 0)]
    taken = previous.astype(bool).toarray() & (source.lengths > 1)[:, None]
    codes = source.vocabularies["medication"]
    kept = np.flatnonzero(taken.any(axis=0) & ~_avoided(codes, avoid))
    return tuple(codes[i] for i in kept), taken[:, kept]


def _codes_to_avoid(entry: str, labels: Sequence[str]) -> list[str]:
    """Stricter than reading an order, where a misspelt word is passed over."""
    formulary, code = load_formulary(), entry.strip().upper()
    if is_atc(code) and any(known.startswith(code) for known in (*labels, *formulary.by_code)):
        return [code]
    if product := formulary.products.get(split_words(entry)):
        return [code for drug in product.ingredients for code in drug.codes.values()]
    raise UserError(
        f"Cannot avoid {entry!r}: it is neither a known drug nor a known ATC code. Give bare "
        "names, with commas between them."
    )


def _avoided(labels: Sequence[str], codes: Sequence[str]) -> Bool[np.ndarray, " labels"]:
    """A label that is a class goes with any of its members."""
    matches = ([label.startswith(c) or c.startswith(label) for c in codes] for label in labels)
    return np.array([any(row) for row in matches], bool)


@functools.lru_cache(maxsize=100_000)
def _level_row(interactions: Interactions, drug: str, labels: tuple[str, ...]) -> list[int]:
    # Recommending a drug's own class is continuing it, not adding a second one.
    found = (
        [] if drug.startswith(label) else interactions.between(drug, label) for label in labels
    )
    return [_LEVELS.index(rules[0].severity) if rules else 0 for rules in found]


def _levels(
    interactions: Interactions, drugs: Sequence[str], labels: tuple[str, ...]
) -> Shaped[np.ndarray, "drugs labels"]:
    """The worst severity of each pair, as an index into `_LEVELS`."""
    rows = [_level_row(interactions, drug, labels) for drug in drugs]
    return np.array(rows, int).reshape(len(drugs), len(labels))


def _note(
    notes: np.ndarray,
    chosen: LabelSets,
    interactions: Interactions,
    labels: tuple[str, ...],
    drugs: Sequence[str],
    present: Bool[np.ndarray, "patients drugs"],
    role: str,
) -> None:
    """Adds a sentence to each chosen label for each present drug that it interacts with."""
    for drug, label in zip(*np.nonzero(_levels(interactions, drugs, labels)), strict=True):
        patients = np.flatnonzero(present[:, drug] & chosen[:, label])
        if len(patients):
            rule = interactions.between(labels[label], drugs[drug])[0]
            partner = f"{drugs[drug]} {code_name('medication', drugs[drug])}".strip()
            why = f": {rule.mechanism}" if rule.mechanism else ""
            sentence = f"{rule.severity} with {partner} ({role}){why} [{interactions.source}]"
            old = notes[patients, label]
            notes[patients, label] = np.where(old == "", sentence, old + f" | {sentence}")
