"""Reads the text of a drug order: which ingredients it names, and how they are given."""

import functools
import itertools
from collections.abc import Container, Iterator, Sequence
from typing import NamedTuple

from ehr_jax.terminology.formulary import Ingredient, Product, load_formulary
from ehr_jax.terminology.routes import (
    INJECTED,
    LOCAL_SITES,
    PATCH,
    SYSTEMIC,
    parse_route,
    route_in_text,
    site_of,
)
from ehr_jax.terminology.words import Words, split_words

# Drugs when ordered alone, and carriers beside any other ingredient.
DILUENTS = frozenset({"sodium chloride", "glucose", "sterile water", "balanced electrolytes"})
_LONGEST_NAME = 5
_NEGATIONS = frozenset({"without", "no", "non"})
# Forms of local and systemic products alike, so the ingredient decides what they mean.
_DROP_WORDS = frozenset({"%", "drop", "drops", "gtt", "gtts", "gel"})

_PREMIXED_INSULIN = {
    "insulin regular": "insulin human premixed",
    "insulin isophane": "insulin human premixed",
    "insulin": "insulin human premixed",
    "insulin lispro": "insulin lispro premixed",
    "insulin aspart": "insulin aspart premixed",
}
_PREMIX_WORDS = frozenset({"mix", "biphasic", "protamine", "prot", "protam"})
_PREMIX_RATIOS = frozenset({("70", "30"), ("30", "70"), ("75", "25"), ("25", "75"), ("50", "50")})


class MappedDrug(NamedTuple):
    """An order's ATC codes, one per ingredient (none if unmapped), and where it acts."""

    codes: tuple[str, ...]
    site: str


@functools.lru_cache(maxsize=1 << 17)
def read_order(text: str) -> Product:
    """The ingredients that the text names in whole words, and the route that it implies."""
    words = split_words(text)
    # A blinded trial's "lisinopril or placebo" is not known to be either.
    known = {} if "placebo" in words else load_formulary().products
    spans = list(find_names(words, known))
    products = [known[words[start:end]] for start, end in spans]
    named = list(dict.fromkeys(each for product in products for each in product.ingredients))
    active = [each for each in named if each.name not in DILUENTS]
    # "Unknownol in saline" must be reported as unmapped, not pass as saline.
    carries_unknown = bool(spans) and "in" in words[: spans[0][0]]
    ingredients = _settle_insulin(active, words) or ([] if carries_unknown else named[:1])

    route = route_in_text(words) or next((each.route for each in products if each.route), None)
    if route is None and active and len(active) < len(named):
        route = INJECTED
    if route is None and not _DROP_WORDS.isdisjoint(words):
        route = next((each.site_of_drops for each in active if each.site_of_drops), None)
        if route is None and "%" in words and "gel" in words and active:
            route = "skin"
    return Product(tuple(ingredients), route)


def is_supply(text: str) -> bool:
    """Whether an order begins with the name of equipment, such as an insulin syringe."""
    words = split_words(text)
    return any(words[: len(name)] == name for name in load_formulary().supplies)


def choose_route(order: Product, route_value: str | None) -> str | None:
    """The route column's route, or else the one in the order's text."""
    route = parse_route(route_value)
    # Patches are often charted as topical, and eye drops and ointments too.
    if route == "skin" and order.route in (PATCH, "eye", "ear"):
        return order.route
    return route or order.route


def code_product(ingredients: Sequence[Ingredient], route: str | None) -> MappedDrug:
    """The code of each ingredient that has one by this route."""
    route = likely_route(ingredients, route)
    codes = [code for each in ingredients if (code := each.code_for(route))]
    return MappedDrug(tuple(dict.fromkeys(codes)), site_reached(ingredients, route))


def likely_route(ingredients: Sequence[Ingredient], stated: str | None) -> str:
    """The route by which a product is most likely given.

    That is a stated local site, or else the first route that suits every ingredient. Dorzolamide is
    only for the eye, so the timolol beside it is too.
    """
    if stated in LOCAL_SITES:
        return stated
    routes = ([stated] if stated else []) + [each.usual_route for each in ingredients]
    suitable = (route for route in routes if all(each.code_for(route) for each in ingredients))
    return next(suitable, routes[0] if routes else SYSTEMIC)


def site_reached(ingredients: Sequence[Ingredient], route: str) -> str:
    """Where a product acts: at its route's site, or systemically if it is absorbed from there."""
    return SYSTEMIC if any(route in each.absorbed_at for each in ingredients) else site_of(route)


def find_names(words: Words, names: Container[Words]) -> Iterator[tuple[int, int]]:
    """The span of each name, reading left to right and taking the longest at each word."""
    start = 0
    while start < len(words):
        ends = range(min(start + _LONGEST_NAME, len(words)), start, -1)
        end = next((end for end in ends if words[start:end] in names), None)
        if end is None:
            start += 1
            continue
        negated = start > 0 and words[start - 1] in _NEGATIONS
        absent = words[end : end + 1] == ("free",) and words[end + 1 : end + 2] != ("base",)
        if not (negated or absent):
            yield start, end
        start = end


def _settle_insulin(ingredients: list[Ingredient], words: Words) -> list[Ingredient]:
    """Insulin's type is spread over the text, as in "insulin (human) NPH-regular 70/30"."""
    names = [each.name for each in ingredients]
    insulins = [name for name in names if name.startswith("insulin")]
    if not insulins:
        return ingredients
    others = [name for name in names if name not in insulins and name != "protamine"]
    typed = [name for name in insulins if name != "insulin"]
    if not typed and "regular" in words:
        typed = ["insulin regular"]
    insulins = typed or insulins
    if "insulin isophane" in insulins:
        premixed = "regular" in words or "insulin regular" in insulins
    else:
        premixed = not _PREMIX_WORDS.isdisjoint(words)
    if premixed or not _PREMIX_RATIOS.isdisjoint(itertools.pairwise(words)):
        insulins = [_PREMIXED_INSULIN.get(name, name) for name in insulins]
    return [load_formulary().ingredients[name] for name in dict.fromkeys(insulins + others)]
