"""Checks for mistakes that show only in a whole column of codes, such as lost zeros."""

import re

from ehr_jax.readers import codes, values
from ehr_jax.tabular.columns import Column
from ehr_jax.terminology import icd

_NUMBER = re.compile(r"\d+([.,]\d*)?")
# No spreadsheet writes a number so.
_KEPT_AS_TEXT = re.compile(r"0.*|.*[.,](\d*0)?")


def refuse_wrong_versions(code: Column, system: Column, kind: str, origin: str) -> None:
    """Refuses a code that is said to be of one ICD version, and can only be of the other."""
    for spelling, stated in _distinct(code, system):
        if stated in codes.ICD_SYSTEMS:
            possible = icd.possible_systems(icd.normalize(spelling), kind)
            if possible and stated not in possible:
                problem = f"is given as {stated}, but has the form of an {possible[0]} {kind}."
                raise values.bad_value(code, origin, spelling, problem)


def refuse_lost_zeros(code: Column, system: Column, kind: str, origin: str) -> None:
    """Refuses an ICD-9 code that only seems whole: `389` may be hearing loss, or sepsis (`0389`).

    It is suspect only in a column that could have been numbers and has mostly complete codes.
    """
    numbers = [
        spelling
        for spelling, stated in _distinct(code, system)
        if stated in ("icd9", None) and _NUMBER.fullmatch(spelling)
    ]
    if not numbers or any(map(_KEPT_AS_TEXT.fullmatch, numbers)):
        return
    complete = icd.titles("icd9", kind).keys()
    digits = {spelling: re.sub("[.,]", "", spelling) for spelling in sorted(numbers)}
    partial = [spelling for spelling in digits if digits[spelling] not in complete]
    if 2 * len(partial) >= len(digits):
        return
    # As a number, a dotted code loses its last zeros, and an undotted one its first.
    end, forms = ("leading", ("0{}", "00{}"))
    if not all(map(str.isdigit, numbers)):
        end, forms = ("trailing", ("{}0", "{}00"))
    for spelling in partial:
        if whole := complete & {form.format(digits[spelling]) for form in forms}:
            problem = (
                f"seems to have lost its {end} zeros in a spreadsheet: it is no complete code, but "
                f"{min(whole)} is. Export the column again as text. If a category is meant, end it "
                "with a dot, like '428.'."
            )
            raise values.bad_value(code, origin, spelling, problem)


def _distinct(code: Column, system: Column) -> list[tuple[str, str | None]]:
    _, distinct = values.combinations(code, system.recode(codes.system_name))
    return [(spelling, stated) for spelling, stated in distinct if spelling]
