"""Chooses among the codes that a user's table lists for one product.

Tables built from RxNorm list every code of every ingredient, whatever the product's form. The
rule is one code per ingredient, the one that suits the route.
"""

import functools
from collections.abc import Collection
from typing import NamedTuple

from ehr_jax.terminology.atc import class_sites, classes_above, is_combination
from ehr_jax.terminology.drug_table import DrugEntry
from ehr_jax.terminology.formulary import Ingredient, load_formulary
from ehr_jax.terminology.orders import DILUENTS, MappedDrug, likely_route, read_order, site_reached
from ehr_jax.terminology.routes import SYSTEMIC, parse_route


class _Part(NamedTuple):
    """An ingredient of the product, if the formulary knows it, and the table's codes for it."""

    ingredient: Ingredient | None
    candidates: Collection[str]


@functools.lru_cache(maxsize=1 << 16)
def choose_codes(entries: frozenset[DrugEntry], route: str | None) -> MappedDrug:
    """The product's codes, given its rows in the table and the order's route."""
    listed_routes = {parse_route(entry.route) for entry in entries}
    if route is None and len(listed_routes) == 1:
        route = listed_routes.pop()
    named = all(entry.ingredient for entry in entries)
    parts = _named_parts(entries) if named else _parts_by_code(entries)
    known = [part.ingredient for part in parts if part.ingredient]
    route = likely_route(known, route)
    site = site_reached(known, route)

    codes = {code for part in parts if (code := _best_code(part, route, site))}
    if not codes:
        # The table has no code for this site, and it is the user's word. The site is kept local
        # if either the route or the code is, so that the drug is no systemic label.
        codes = {min(part.candidates) for part in parts if part.candidates}
        if codes and site == SYSTEMIC:
            site = class_sites(min(codes))[0]
    deepest = codes.difference(*map(classes_above, codes))
    return MappedDrug(tuple(sorted(deepest)), site)


def _best_code(part: _Part, route: str, site: str) -> str | None:
    preferred = part.ingredient.code_for(route) if part.ingredient else None
    if preferred and (not part.candidates or preferred.startswith(tuple(part.candidates))):
        return preferred
    suitable = [code for code in part.candidates if site in class_sites(code)]
    return min(suitable, key=lambda code: (is_combination(code), code), default=None)


def _named_parts(entries: frozenset[DrugEntry]) -> list[_Part]:
    """One part for each name in the ingredient column, where "a / b" is a combination."""
    own: dict[str, set[str]] = {}
    unassigned: set[str] = set()
    for entry in entries:
        names = entry.ingredient.split(" / ")
        for name in names:
            own.setdefault(name, set())
        (own[names[0]] if len(names) == 1 else unassigned).update(entry.codes)
        unassigned.update(entry.classes)
    ingredients = {name: _only_ingredient(name) for name in sorted(own)}

    # A class that no ingredient's own code accounts for goes to the ingredients that the formulary
    # puts in it, or else to those with no code.
    unassigned -= {code[:length] for code in set().union(*own.values()) for length in (4, 5, 7)}
    claimed = {name: _classes_holding(each, unassigned) for name, each in ingredients.items()}
    unclaimed = unassigned.difference(*claimed.values())
    parts = [
        _Part(each, own[name] | claimed[name] or unclaimed) for name, each in ingredients.items()
    ]
    active = [part for part in parts if not part.ingredient or part.ingredient.name not in DILUENTS]
    return active or parts


def _classes_holding(ingredient: Ingredient | None, classes: set[str]) -> set[str]:
    codes = ingredient.codes.values() if ingredient else ()
    return {each for each in classes if any(code.startswith(each) for code in codes)}


def _only_ingredient(name: str) -> Ingredient | None:
    ingredients = read_order(name).ingredients
    return ingredients[0] if len(ingredients) == 1 else None


def _parts_by_code(entries: frozenset[DrugEntry]) -> list[_Part]:
    """Without names, codes are one part only where the formulary knows them as one ingredient."""
    codes = {code for entry in entries for code in entry.codes or entry.classes}
    plain = {code for code in codes if not is_combination(code)}
    by_code = load_formulary().by_code
    grouped: dict[Ingredient | str, set[str]] = {}
    for code in sorted(plain or codes):
        grouped.setdefault(by_code.get(code, code), set()).add(code)
    return [
        _Part(key if isinstance(key, Ingredient) else None, candidates)
        for key, candidates in grouped.items()
    ]
