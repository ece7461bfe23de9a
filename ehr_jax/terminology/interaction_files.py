"""Reads a user's list of interacting pairs: ATC codes, drug names or PubChem CIDs."""

import collections
import csv
import hashlib
import itertools
import re
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from ehr_jax import tabular
from ehr_jax.errors import UserError
from ehr_jax.tabular.formats import explaining_failures
from ehr_jax.terminology.atc import is_atc
from ehr_jax.terminology.orders import code_product, read_order
from ehr_jax.terminology.routes import SYSTEMIC_ROUTES

# Mildest first. A pair that its source does not grade cannot be assumed mild.
SEVERITIES = ("minor", "moderate", "major", "unknown")

_SEVERITY_WORDS = {
    **dict.fromkeys(["minor", "mild", "low"], "minor"),
    **dict.fromkeys(["moderate", "significant", "medium"], "moderate"),
    **dict.fromkeys(["major", "severe", "serious", "high", "critical", "contraindicated"], "major"),
    **dict.fromkeys(["unknown", ""], "unknown"),
}
_SIDE_HEADERS = ("drug", "atc", "atc_code", "code", "name", "drug_name", "cid", "stitch")
_COLUMNS = {
    "first": (*(f"{stem}_{end}" for stem in _SIDE_HEADERS for end in "a1"), "first", "object", "a"),
    "second": (
        *(f"{stem}_{end}" for stem in _SIDE_HEADERS for end in "b2"),
        *("second", "precipitant", "b"),
    ),
    "severity": ("severity", "level"),
    "mechanism": ("mechanism", "description", "effect"),
}
_CID = re.compile(r"CID[0-9]+", re.IGNORECASE)
_CID_TABLE = "drug-atc.csv"
_EXAMPLES = 5


class Interaction(NamedTuple):
    """Two ATC codes or classes, one of `SEVERITIES`, and how they interact, if the source says."""

    first: str
    second: str
    severity: str
    mechanism: str


def read_interaction_file(path: Path) -> tuple[str, list[Interaction], dict[str, int]]:
    """The list's name for reports, its pairs, and how many pairs each unmapped drug is in."""
    frame = tabular.read_table(path, _COLUMNS, required=("first", "second"))
    # TWOSIDES repeats each pair for every side effect.
    frame = frame.drop_duplicates().reindex(columns=list(_COLUMNS)).astype("str").fillna("")
    if frame.empty:
        raise UserError(f"{path} lists no pair of drugs.")
    severities = {word: _severity(word, path) for word in frame["severity"].unique()}

    drugs = {*frame["first"].unique(), *frame["second"].unique()}
    files, codes_by_cid = [path], {}
    if any(map(_CID.fullmatch, drugs)):
        files.append(path.with_name(_CID_TABLE))
        codes_by_cid = _read_cid_table(files[1], path)
    codes = {drug: codes_by_cid.get(drug.upper()) or _codes_of(drug) for drug in drugs}

    rules, unmapped, lost = [], collections.Counter[str](), 0
    for first, second, severity, mechanism in frame.to_numpy().tolist():
        if not (first and second):
            raise UserError(f"{path}: the row of {first or second or severity!r} lacks a drug.")
        unmapped.update(drug for drug in (first, second) if not codes[drug])
        lost += not (codes[first] and codes[second])
        for pair in itertools.product(codes[first], codes[second]):
            rules.append(Interaction(*pair, severities[severity], mechanism))
    if lost > len(frame) / 2:
        example, *others = (repr(drug) for drug, _ in unmapped.most_common(_EXAMPLES))
        raise UserError(
            f"{path} has an unknown drug in {lost:,} of its {len(frame):,} pairs: {example} is not "
            f"known{''.join(f', nor {each}' for each in others)}. Give ATC codes, drug names, or "
            "PubChem ids such as CID000002244."
        )
    return f"{path.name} ({content_hash(files)})", rules, dict(unmapped.most_common())


def content_hash(paths: Iterable[Path]) -> str:
    """Eight hexadecimal digits that name the version of some files of rules."""
    return hashlib.sha256(b"".join(map(_file_hash, paths))).hexdigest()[:8]


def _file_hash(path: Path) -> bytes:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()


def _severity(word: str, path: Path) -> str:
    if word.lower() not in _SEVERITY_WORDS:
        raise UserError(f"{path}, column severity: {word!r} is not one of {', '.join(SEVERITIES)}.")
    return _SEVERITY_WORDS[word.lower()]


def _codes_of(drug: str) -> list[str]:
    """An ATC code itself, or a name's codes by every systemic route unless it names a route."""
    if is_atc(drug.upper()):
        return [drug.upper()]
    order = read_order(drug)
    routes = [order.route] if order.route else [None, *SYSTEMIC_ROUTES]
    found = (code for route in routes for code in code_product(order.ingredients, route).codes)
    return list(dict.fromkeys(found))


def _read_cid_table(path: Path, pairs_file: Path) -> dict[str, list[str]]:
    """GAMENet's table, which has no header and any number of ATC codes after each CID."""
    if not path.is_file():
        raise UserError(
            f"{pairs_file} names drugs by PubChem CID, so it needs {_CID_TABLE} beside it, with "
            "lines such as CID000004171,C07AB02. GAMENet's repository has one."
        )
    codes_by_cid: dict[str, list[str]] = {}
    with explaining_failures(path):
        rows = list(csv.reader(path.read_text(encoding="utf-8-sig").upper().splitlines()))
    for number, row in enumerate(rows, start=1):
        cells = [cell.strip() for cell in row if cell.strip()]
        if not cells or (number == 1 and cells[0] == "CID"):
            continue
        if not (_CID.fullmatch(cells[0]) and all(map(is_atc, cells[1:]))):
            raise UserError(
                f"{path}, line {number}: {','.join(cells)[:80]!r} is not a CID followed by ATC "
                "codes, such as CID000004171,C07AB02."
            )
        codes_by_cid.setdefault(cells[0], []).extend(cells[1:])
    return codes_by_cid
