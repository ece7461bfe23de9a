"""Gives diagnosis and procedure codes one spelling, and refuses those a spreadsheet damaged."""

import functools
import re

import numpy as np
import pyarrow.compute as pc

from ehr_jax.tabular.columns import Column
from ehr_jax.terminology import icd

ICD_SYSTEMS = ("icd9", "icd10")
_SYSTEM_SPELLINGS = {
    **dict.fromkeys(["9", "icd9", "icd9cm", "icd9proc", "icd9pcs"], "icd9"),
    **dict.fromkeys(["10", "icd10", "icd10cm", "icd10pcs"], "icd10"),
    **dict.fromkeys(["rxcui", "rxnorm"], "rxcui"),
}
# A number with fewer digits before its point than any code has.
_SHORTENED = {
    ("diagnosis", "icd9"): re.compile(r"\d{1,2}(\.\d*)?"),
    ("procedure", "icd9"): re.compile(r"\d(\.\d*)?"),
    ("procedure", "icd10"): re.compile(r"[1-9]\d{4,5}"),
}
# An undotted code that was stored as a float, whose `.0` would pass for its last digit.
_FLOAT = {"diagnosis": re.compile(r"\d{4,}\.0+"), "procedure": re.compile(r"\d{3,}\.0+")}
# ICD-9 puts the dot of an E code after three digits, and ICD-10 after two.
_DOTTED_E_CODE = {3: "icd10", 4: "icd9"}
NDC = re.compile(r"\d{11}|\d{4,5}-\d{3,4}-\d{1,2}")


class BadCode(ValueError):
    """An unusable code. Its message completes a sentence that begins with the code."""


def system_name(spelling: str) -> str:
    """The standard name of a coding system.

    `ICD-9-CM`, `ICD9CM` and `9` are all `icd9`. An unknown system keeps its name, in lower case.
    """
    lowered = spelling.lower()
    return _SYSTEM_SPELLINGS.get(re.sub(r"\.0+$|[\W_]", "", lowered), lowered)


def placeholders(diagnoses: Column, system: Column) -> np.ndarray:
    """Marks the ICD diagnoses that are a word, such as UNKNOWN, in place of a code."""
    is_word = pc.match_substring_regex(diagnoses.categories, "^[A-Za-z]{1,7}$")
    if not is_word.true_count:
        return np.zeros(len(diagnoses), bool)
    return diagnoses.spread(is_word, False) & ~system.with_categories(ICD_SYSTEMS).missing


@functools.lru_cache(maxsize=1 << 17)  # every chunk brings much the same codes
def standardize(code: str, system: str | None, kind: str) -> tuple[str, str]:
    """The code's system, and its spelling in the event table.

    A `system` of None is inferred from the code. A damaged or ambiguous code raises `BadCode`.
    """
    if system is not None and system not in ICD_SYSTEMS:
        return system, code
    dotted = code.replace(",", ".")
    shortened = _SHORTENED.get((kind, system or "icd9"))
    if shortened and shortened.fullmatch(dotted):
        raise BadCode(
            "seems to have lost its leading zeros in a spreadsheet. "
            "Export the column again as text."
        )
    plain = icd.normalize(dotted)
    possible = icd.possible_systems(plain, kind)
    if _FLOAT[kind].fullmatch(dotted):
        raise BadCode("seems to have been stored as a number. Export the column again as text.")
    # The longest ICD-9 number has five digits, and the longest code of any kind seven characters.
    too_long = system and len(plain) > (5 if system == "icd9" and plain.isdigit() else 7)
    if too_long or dotted.count(".") > 1 or not (code.isascii() and plain.isalnum()):
        raise BadCode("is not an ICD code. A row holds one code, and other systems must be named.")
    if system is None and len(possible) > 1 and plain.startswith("E"):
        system = _DOTTED_E_CODE.get(dotted.find("."))
    if system is None and len(possible) != 1:
        found = "could be ICD-9 or ICD-10" if possible else f"is no ICD-9 or ICD-10 {kind}"
        raise BadCode(f"{found}, and its row names no version or system. Add one, such as icd9.")
    return system or possible[0], plain
