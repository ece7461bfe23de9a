"""Drugs' molecular structures, from the project's own table and from a user's (`smiles_file`)."""

import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

lazy from rdkit import Chem

from ehr_jax import tabular
from ehr_jax.errors import UserError
from ehr_jax.terminology.atc import is_atc
from ehr_jax.terminology.drug_table import atc_codes
from ehr_jax.terminology.formulary import data_rows, load_formulary
from ehr_jax.terminology.orders import read_order
from ehr_jax.terminology.routes import SYSTEMIC

# Pairs of a drug and its SMILES. A drug is an ATC code, or else a name in lower case.
type Structures = list[tuple[str, str]]

_COLUMNS = {
    "atc": ("atc", "atc_code", "atc5", "atc4", "atc3", "atc_codes", "code"),
    "name": ("name", "drug", "drug_name", "ingredient", "medication", "generic_name"),
    "smiles": ("smiles", "isomeric_smiles", "canonical_smiles", "structure"),
}


def chemistry() -> Any:
    """Imports `rdkit.Chem`, or says how to install that optional dependency."""
    try:
        return Chem
    except ImportError:
        raise UserError(
            'This model reads molecules, which needs rdkit. Run: pip install ".[molecules]"'
        ) from None


def label_structures(labels: Sequence[str], most: int, smiles_file: str = "") -> list[list[str]]:
    """Up to `most` SMILES for each drug label: from the user's file if it has any, else ours."""
    given = read_structures(Path(smiles_file).expanduser()) if smiles_file else []
    theirs = [_members(label, given) for label in labels]
    if smiles_file and not any(theirs):
        raise UserError(
            f"{smiles_file} has no structure for any of the labels, such as {labels[0]}. "
            "Give ATC codes, or names that the formulary knows."
        )
    return [
        (found or _members(label, _own_structures()))[:most]
        for label, found in zip(labels, theirs, strict=True)
    ]


def read_structures(path: Path) -> Structures:
    """Reads and checks the whole table. Rows without a SMILES are skipped."""
    frame = tabular.read_table(path, _COLUMNS, required=("smiles",))
    if not {"atc", "name"} & set(frame):
        raise UserError(f"{path} has no column atc or name beside its SMILES.")
    listed: Structures = []
    rows = frame.reindex(columns=list(_COLUMNS)).astype("str").fillna("").to_numpy().tolist()
    for atc, name, smiles in rows:
        if not smiles:
            continue
        codes = atc_codes(atc)
        if codes is None:
            raise UserError(f"{path}, column atc: {atc!r} is not an ATC code such as C07AB02.")
        if not (codes or name):
            raise UserError(f"{path}: the row of {smiles[:80]!r} names no drug.")
        if not _is_smiles(smiles):
            raise UserError(
                f"{path}, column smiles: {smiles[:80]!r}, given for {name or atc}, is not a valid "
                "SMILES. Correct it, or leave the cell empty."
            )
        listed += [(drug, smiles) for drug in codes or _drugs_named(name)]
    return listed


def _is_smiles(text: str) -> bool:
    chem = chemistry()
    # rdkit would read up to the first space or accent, and drop the rest.
    if not text.isascii() or len(text.split()) > 1:
        return False
    with chem.rdBase.BlockLogs():
        return chem.MolFromSmiles(text) is not None


def _drugs_named(name: str) -> list[str]:
    if is_atc(name.upper()):
        return [name.upper()]
    ingredients = read_order(name).ingredients
    # One structure cannot stand for each ingredient of a combination.
    codes = ingredients[0].codes.values() if len(ingredients) == 1 else ()
    return [*codes, name.casefold()]


def _members(label: str, listed: Structures) -> list[str]:
    """The distinct SMILES of the drugs that a label is or holds, in the table's order."""
    if is_atc(label):
        found = (smiles for drug, smiles in listed if drug.startswith(label))
    else:
        name = label.rpartition(":")[2].casefold()
        found = (smiles for drug, smiles in listed if drug == name)
    return list(dict.fromkeys(found))


@functools.cache
def _own_structures() -> Structures:
    ingredients = load_formulary().ingredients
    return [
        (ingredients[row["ingredient"]].codes[SYSTEMIC], row["smiles"])
        for row in data_rows("structures.csv")
    ]
