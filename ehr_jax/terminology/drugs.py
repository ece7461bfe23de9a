"""Maps drug orders to ATC codes, by a user's own table or by the project's formulary."""

from pathlib import Path

from ehr_jax.errors import UserError
from ehr_jax.terminology.atc import class_sites, is_atc
from ehr_jax.terminology.code_choice import choose_codes
from ehr_jax.terminology.drug_table import DrugEntry, DrugTable, read_drug_table
from ehr_jax.terminology.formulary import load_formulary
from ehr_jax.terminology.identifiers import ndc_keys, rxcui_keys
from ehr_jax.terminology.orders import (
    DILUENTS,
    MappedDrug,
    choose_route,
    code_product,
    find_names,
    read_order,
    site_reached,
)
from ehr_jax.terminology.words import Words, split_words

__all__ = ["DrugMapper", "MappedDrug"]


class DrugMapper:
    """Maps a drug order to the ATC code of each ingredient, and to the site where it acts.

    >>> mapper = DrugMapper()
    >>> mapper.map(name="Zestoretic 20/12.5", route="PO")
    MappedDrug(codes=('C09AA03', 'C03AA03'), site='systemic')
    >>> mapper.map(name="timolol 0.5% ophth soln")
    MappedDrug(codes=('S01ED01',), site='eye')
    >>> mapper.map(name="Study Drug").codes
    ()

    Args:
        drug_map: A user's table from NDC, RxCUI or name to ATC. It is read and checked here.
    """

    def __init__(self, drug_map: Path | None = None) -> None:
        self._table = DrugTable({}, {}, {}) if drug_map is None else read_drug_table(drug_map)
        self._names = self._table.by_name.keys() | load_formulary().products.keys()

    @property
    def code_systems(self) -> frozenset[str]:
        """Which of `ndc` and `rxcui` the user's table covers."""
        indexes = {"ndc": self._table.by_ndc, "rxcui": self._table.by_rxcui}
        return frozenset(system for system, index in indexes.items() if index)

    def map(
        self,
        *,
        name: str | None = None,
        ndc: str | None = None,
        rxcui: str | None = None,
        atc: str | None = None,
        route: str | None = None,
    ) -> MappedDrug:
        """The order's ATC codes and site.

        The first of these that gives a code decides: `atc`, the user's table by NDC, by RxCUI and
        by name, and the formulary by name.
        """
        order = read_order(name or "")
        given = choose_route(order, route)
        if atc and atc.strip():
            return _as_given(atc, given)
        for entries in (
            _look_up(self._table.by_ndc, ndc_keys(ndc or "")),
            _look_up(self._table.by_rxcui, rxcui_keys(rxcui or "")),
        ):
            if entries and (drug := choose_codes(frozenset(entries), given)).codes:
                return drug
        if name and self._table.by_name and (listed := self._by_listed_name(name, given)):
            return listed
        return code_product(order.ingredients, given)

    def _by_listed_name(self, name: str, route: str | None) -> MappedDrug | None:
        """The table's codes for its names in the text, and the formulary's for other names."""
        words, by_name = split_words(name), self._table.by_name
        if words in by_name:
            return choose_codes(frozenset(by_name[words]), route)
        if "placebo" in words:
            return None
        found = [words[start:end] for start, end in find_names(words, self._names)]
        found = [each for each in found if not _is_diluent(each)] or found[:1]
        drugs = [choose_codes(frozenset(by_name[each]), route) for each in found if each in by_name]
        if not drugs:
            return None
        others = read_order(" ".join(" ".join(each) for each in found if each not in by_name))
        drugs.append(code_product(others.ingredients, route or drugs[0].site))
        codes = dict.fromkeys(code for drug in drugs for code in drug.codes)
        return MappedDrug(tuple(codes), drugs[0].site)


def _as_given(atc: str, route: str | None) -> MappedDrug:
    code = atc.strip().upper()
    if not is_atc(code):
        raise UserError(f"{atc!r} is not an ATC code such as C07AB02 or C07AB.")
    if route is None:
        return MappedDrug((code,), class_sites(code)[0])
    ingredient = load_formulary().by_code.get(code)
    return MappedDrug((code,), site_reached([ingredient] if ingredient else [], route))


def _look_up(index: dict[str, list[DrugEntry]], keys: list[str] | None) -> list[DrugEntry]:
    """The rows for an identifier, unless its possible readings are different products."""
    found = [index[key] for key in keys or () if key in index]
    return found[0] if found and all(rows == found[0] for rows in found) else []


def _is_diluent(name: Words) -> bool:
    product = load_formulary().products.get(name)
    return product is not None and any(each.name in DILUENTS for each in product.ingredients)
