"""The project's own formulary: each ingredient's names, and its ATC code by route.

The tables beside this file are model-labelled. Their headers explain their notation.
"""

import csv
import dataclasses
import functools
from pathlib import Path

from ehr_jax.terminology.routes import SYSTEMIC, SYSTEMIC_ROUTES
from ehr_jax.terminology.words import Words, split_words


@dataclasses.dataclass(frozen=True, eq=False)
class Ingredient:
    """One active ingredient.

    Attributes:
        name: Its name in the formulary.
        codes: Its ATC code by route, the usual route first.
        absorbed_at: Local sites from which it acts systemically, as nitroglycerin ointment does.
        site_of_drops: The site that drops, a gel or a strength in percent imply, if any.
    """

    name: str
    codes: dict[str, str]
    absorbed_at: frozenset[str]
    site_of_drops: str | None

    @property
    def usual_route(self) -> str:
        """The route that is assumed when an order names none."""
        return next(iter(self.codes))

    def code_for(self, route: str) -> str | None:
        """Its ATC code by this route, or None. A local site does not get the systemic code."""
        if route in self.codes:
            return self.codes[route]
        if route in SYSTEMIC_ROUTES or route in self.absorbed_at:
            return self.codes.get(SYSTEMIC)
        return None


@dataclasses.dataclass(frozen=True)
class Product:
    """What a name stands for, and the route it implies (Timoptic is for the eye), if any."""

    ingredients: tuple[Ingredient, ...]
    route: str | None


@dataclasses.dataclass(frozen=True)
class Formulary:
    """Everything that the project's own tables say of drugs' names.

    Attributes:
        ingredients: The ingredients, by name.
        products: What each name stands for, by its words.
        by_code: The ingredients, by ATC code.
        supplies: The names of equipment, such as insulin syringes, which is no drug.
    """

    ingredients: dict[str, Ingredient]
    products: dict[Words, Product]
    by_code: dict[str, Ingredient]
    supplies: frozenset[Words]


def data_rows(file_name: str) -> list[dict[str, str]]:
    """The rows of a table shipped beside this file, without its comments."""
    lines = Path(__file__).with_name(file_name).read_text(encoding="utf-8").splitlines()
    return list(csv.DictReader((line for line in lines if not line.startswith("#")), restval=""))


@functools.cache
def load_formulary() -> Formulary:
    """The formulary, read on first use."""
    ingredients: dict[str, Ingredient] = {}
    products: dict[Words, Product] = {}
    supplies: set[Words] = set()

    def add_names(names: str, members: tuple[Ingredient, ...]) -> None:
        for entry in filter(None, names.split(";")):
            name, _, route = entry.partition("@")
            product = Product(members, route or None)
            if products.setdefault(split_words(name), product) != product:
                raise ValueError(f"The formulary gives {name!r} two meanings.")

    for row in data_rows("ingredients.csv"):
        name = row["ingredient"]
        ingredients[name] = _parse_ingredient(name, row["codes"])
        add_names(f"{name};{row['other_names']}", (ingredients[name],))
    for row in data_rows("combinations.csv"):
        members = row["ingredients"].split("+") if row["ingredients"] else []
        if members == ["supplies"]:
            members = []
            supplies.update(map(split_words, row["names"].split(";")))
        add_names(row["names"], tuple(ingredients[name] for name in members))
    by_code = {
        code: each
        for each in ingredients.values()
        for code in each.codes.values()
        # Artificial tears and the codes of whole classes stand for many ingredients.
        if len(code) == 7 and code != "S01XA20"
    }
    return Formulary(ingredients, products, by_code, frozenset(supplies))


def _parse_ingredient(name: str, notation: str) -> Ingredient:
    codes, absorbed_at, site_of_drops = {}, set(), None
    for item in notation.split():
        if item.startswith("+"):
            absorbed_at.add(item[1:])
            continue
        route, _, code = item.rpartition(":")
        if route.endswith("%"):
            route = site_of_drops = route[:-1]
        codes[route or SYSTEMIC] = code
    return Ingredient(name, codes, frozenset(absorbed_at), site_of_drops)
