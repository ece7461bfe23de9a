"""The clinical course of each stay: diseases, procedures and treatment."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from ehr_jax.synthetic.catalog import Catalog
from ehr_jax.synthetic.stays import Stays

# A value per stay for `age`, `male`, `fertile` and each condition or therapy decided so far.
Covariates = dict[str, np.ndarray]

_FERTILE_UNTIL = 45
_YEARLY_ONSET = 0.15  # of a chronic condition, as a share of its chance at a first stay
_CHRONIC_CODED = 0.85  # coders miss some of what a patient has
_LIFELONG_RARE_DIAGNOSES = 3.5  # per patient
_PASSING_RARE_DIAGNOSES = 4.2  # per stay
_RARE_PROCEDURES = 1.21  # per stay
_THERAPY_REVIEWED = 0.15  # the chance that a stay reconsiders a long-term drug
_UNMEDICATED = 0.1  # as in MIMIC-IV, some stays have no prescriptions at all
_REORDER_DAYS = 1.88


class Events(NamedTuple):
    """What happened in the stays: each event's stay, and its row in a table of the catalog."""

    stay: np.ndarray
    item: np.ndarray


def draw_conditions(rng: np.random.Generator, stays: Stays, catalog: Catalog) -> Covariates:
    """Draws the conditions that are present at each stay. Only the acute ones end."""
    covariates = {"age": (stays.age - 60) / 10, "male": stays.male}
    covariates["fertile"] = ~stays.male & (stays.age < _FERTILE_UNTIL)
    exposure = np.where(stays.is_first, 1, _YEARLY_ONSET * stays.years_since_previous)
    for condition in catalog.conditions.itertuples():
        chance = _chance(condition.rate, condition.odds, covariates)
        if condition.course != "acute":
            onset = rng.random(len(stays)) < chance * exposure
            covariates[condition.name] = stays.since_first(onset.astype(int)) > 0
        else:
            covariates[condition.name] = rng.random(len(stays)) < chance
    return covariates


def draw_diagnoses(
    rng: np.random.Generator, stays: Stays, covariates: Covariates, catalog: Catalog
) -> Events:
    """Draws the diagnoses that are coded: most of the conditions, and some rare codes."""
    conditions = catalog.conditions
    present = np.column_stack([covariates[name] for name in conditions.name])
    # Prescribers remember a condition that happens once, but later stays do not code it.
    had_before = np.roll(present, 1, axis=0) & ~stays.is_first[:, None]
    present &= ~(had_before & (conditions.course == "once").to_numpy())
    coded_chance = np.where(conditions.course == "chronic", _CHRONIC_CODED, 1)
    common = Events(*np.nonzero(present & (rng.random(present.shape) < coded_chance)))

    rare_items = range(len(conditions), len(catalog.diagnosis_codes))
    lifelong_counts = rng.poisson(_LIFELONG_RARE_DIAGNOSES, stays.is_first.sum())
    carrier, lifelong_item = _draw_rare(rng, lifelong_counts, rare_items)
    stay, position = repeat_rows(lifelong_counts[stays.patient])
    item = lifelong_item[np.searchsorted(carrier, stays.patient[stay]) + position]
    coded = rng.random(len(stay)) < _CHRONIC_CODED
    passing = _draw_rare(rng, _counts(rng, _PASSING_RARE_DIAGNOSES, stays), rare_items)
    return _merge(rng, common, Events(stay[coded], item[coded]), passing)


def draw_procedures(
    rng: np.random.Generator, stays: Stays, covariates: Covariates, catalog: Catalog
) -> Events:
    """Draws each stay's procedures: those that its conditions call for, and some rare ones."""
    procedures = catalog.procedures
    chance = np.column_stack([_chance(p.rate, p.odds, covariates) for p in procedures.itertuples()])
    common = Events(*np.nonzero(rng.random(chance.shape) < chance))
    rare_items = range(len(procedures), len(catalog.procedure_codes))
    return _merge(rng, common, _draw_rare(rng, _counts(rng, _RARE_PROCEDURES, stays), rare_items))


def draw_orders(
    rng: np.random.Generator, stays: Stays, covariates: Covariates, catalog: Catalog
) -> Events:
    """Drug orders, as rows of `catalog.products`. A stay may order a product many times."""
    covariates = dict(covariates)
    medicated = rng.random(len(stays)) >= _UNMEDICATED
    orders = []
    for therapy in catalog.therapies.itertuples():
        # Keeping a stay's random numbers until the next review makes the prescription persist,
        # while a new indication or contraindication still starts or stops it at once.
        review_chance = _THERAPY_REVIEWED if therapy.course == "chronic" else 1
        reviewed = stays.is_first | (rng.random(len(stays)) < review_chance)
        last_review = np.cumsum(reviewed) - 1
        reluctance = rng.random(len(stays))[last_review]
        covariates[therapy.name] = reluctance < _chance(therapy.rate, therapy.odds, covariates)
        if not therapy.orders:  # a decision, such as to hold antihypertensives
            continue
        product = _draw_products(rng, catalog.products, therapy.name, len(stays))[last_review]

        order_counts = 1 + rng.poisson((therapy.orders - 1) * stays.days / _REORDER_DAYS)
        stay, _ = repeat_rows(order_counts * (covariates[therapy.name] & medicated))
        orders.append(Events(stay, product[stay]))
    return _concatenate(*orders)


def repeat_rows(counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each index repeated by its count, and each repeat's position from 0."""
    index = np.repeat(np.arange(len(counts)), counts)
    return index, np.arange(len(index)) - (np.cumsum(counts) - counts)[index]


def _chance(rate: float, odds: str, covariates: Covariates) -> np.ndarray:
    total = np.full(len(covariates["age"]), rate / (1 - rate))
    for term in odds.split():
        name, ratio = term.split(":")
        total *= covariates[name] if ratio == "only" else float(ratio) ** covariates[name]
    return total / (1 + total)


def _counts(rng: np.random.Generator, mean: float, stays: Stays) -> np.ndarray:
    """A count per stay, higher for long stays."""
    return rng.poisson(mean * stays.days / stays.days.mean())


def _draw_rare(rng: np.random.Generator, counts: np.ndarray, items: range) -> Events:
    zipf = 1 / (np.arange(len(items)) + 30) ** 1.3
    owner, _ = repeat_rows(counts)
    return Events(owner, items.start + rng.choice(len(items), len(owner), p=zipf / zipf.sum()))


def _draw_products(
    rng: np.random.Generator, products: pd.DataFrame, therapy: str, count: int
) -> np.ndarray:
    shares = products.share[products.therapy == therapy]
    return rng.choice(shares.index, count, p=shares / shares.sum())


def _concatenate(*parts: Events) -> Events:
    return Events(*map(np.concatenate, zip(*parts, strict=True)))


def _merge(rng: np.random.Generator, *parts: Events) -> Events:
    """The distinct events, by stay and in random order within each."""
    stay, item = _concatenate(*parts)
    _, distinct = np.unique(stay * (item.max(initial=0) + 1) + item, return_index=True)
    order = distinct[np.lexsort((rng.random(len(distinct)), stay[distinct]))]
    return Events(stay[order], item[order])
