"""Reads a user's table from NDC, RxCUI or name to ATC (`--drug_map`)."""

import functools
import re
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from ehr_jax import tabular
from ehr_jax.errors import UserError
from ehr_jax.terminology.atc import is_atc
from ehr_jax.terminology.identifiers import ndc_keys, rxcui_keys
from ehr_jax.terminology.words import Words, split_words

_COLUMNS = {
    "ndc": ("ndc", "ndc_code", "ndc11", "ndc10", "ndc_package_code"),
    "rxcui": ("rxcui", "rxnorm", "rxnorm_code", "rxnorm_id"),
    "name": ("name", "drug", "drug_name", "medication", "medication_name", "generic_name"),
    "atc": ("atc", "atc_code", "atc5", "atc5_code", "atc_level5", "atc_codes"),
    "atc_class": ("atc4", "atc4_code", "atc_level4", "atc_class", "atc3"),
    "ingredient": ("ingredient", "in_name", "ingredient_name"),
    "route": ("route",),
}
_CODE_SEPARATORS = re.compile(r"[\s,;|+/]+")


class DrugEntry(NamedTuple):
    """What one row says of a product.

    Attributes:
        codes: The codes in the `atc` column, which are the ingredient's if the row names one.
        classes: The codes in the `atc4` column, which may be those of any of its ingredients.
    """

    codes: tuple[str, ...]
    classes: tuple[str, ...]
    ingredient: str
    route: str


class DrugTable(NamedTuple):
    """A user's drug table, indexed by 11-digit NDC, by RxCUI and by the words of a name."""

    by_ndc: dict[str, list[DrugEntry]]
    by_rxcui: dict[str, list[DrugEntry]]
    by_name: dict[Words, list[DrugEntry]]


def read_drug_table(path: Path) -> DrugTable:
    """Reads and checks the whole table."""
    frame = tabular.read_table(path, _COLUMNS, required=())
    if not {"atc", "atc_class"} & set(frame):
        raise UserError(f"{path} has no column atc. It needs atc, and one of ndc, rxcui and name.")
    if not {"ndc", "rxcui", "name"} & set(frame):
        if "ingredient" not in frame:
            raise UserError(f"{path} has no column ndc, rxcui or name beside its ATC codes.")
        frame = frame.rename(columns={"ingredient": "name"})

    def parsed(column: str, parse: Callable, expected: str = "", blank: object = ()) -> list:
        """The column, with each distinct value parsed once. `parse` gives None for a bad one."""
        if column not in frame:
            return [blank] * len(frame)
        numbers, uniques = frame[column].factorize()
        values = uniques.tolist()
        distinct = [*map(parse, values), blank]
        if None in distinct:
            example = values[distinct.index(None)]
            raise UserError(f"{path}, column {column}: {example!r} is not {expected}.")
        return [distinct[number] for number in numbers.tolist()]

    an_atc_code = "an ATC code such as C07AB02 or C07AB"
    entries = list(
        map(
            # Few rows differ in what they say, so equal ones share an object.
            functools.cache(DrugEntry),
            parsed("atc", atc_codes, an_atc_code),
            parsed("atc_class", atc_codes, an_atc_code),
            parsed("ingredient", str.lower, blank=""),
            parsed("route", str, blank=""),
            strict=True,
        )
    )
    if not any(entry.codes or entry.classes for entry in entries):
        raise UserError(f"{path}, column atc: there is no ATC code in it.")
    an_ndc = "an NDC such as 00904198861 or 0904-1988-61. Export the column as text"
    table = DrugTable(
        _index(parsed("ndc", ndc_keys, an_ndc), entries),
        _index(parsed("rxcui", rxcui_keys, "an RxCUI such as 866514"), entries),
        _index(parsed("name", lambda name: [split_words(name)]), entries),
    )
    table.by_name.pop((), None)
    if not any(table):
        raise UserError(f"{path} has no row with both an ATC code and an NDC, RxCUI or name.")
    return table


def atc_codes(cell: str) -> tuple[str, ...] | None:
    """The ATC codes that a cell lists, or None if it holds anything else."""
    codes = tuple(filter(None, _CODE_SEPARATORS.split(cell.upper())))
    return codes if all(map(is_atc, codes)) else None


def _index(keys_by_row: list[list], entries: list[DrugEntry]) -> dict:
    index: dict[object, list[DrugEntry]] = {}
    for keys, entry in zip(keys_by_row, entries, strict=True):
        if entry.codes or entry.classes or entry.ingredient:
            for key in keys:
                index.setdefault(key, []).append(entry)
    return index
