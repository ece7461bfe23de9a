"""One spelling for NDCs and RxCUIs, whatever a source or a spreadsheet did to them."""

import re

_NUMBER = re.compile(r"([0-9]+)(?:[.,]0+)?")
_DASHED_NDC = re.compile(r"([0-9]{1,5})-([0-9]{1,4})-([0-9]{1,2})")


def ndc_keys(value: str) -> list[str] | None:
    """The 11-digit NDCs that a value could stand for.

    The list is empty for the placeholder 0. A value that is not shaped like an NDC gives None.
    """
    value = value.strip()
    if dashed := _DASHED_NDC.fullmatch(value):
        digits = dashed[1].zfill(5) + dashed[2].zfill(4) + dashed[3].zfill(2)
    elif (number := _NUMBER.fullmatch(value)) and len(number[1]) <= 11:
        digits = number[1]
    else:
        return None
    if not digits.strip("0"):
        return []
    if len(digits) == 10:
        # Without its dashes, any of the three segments may be the short one.
        return list(dict.fromkeys(f"{digits[:at]}0{digits[at:]}" for at in (0, 5, 9)))
    return [digits.zfill(11)]


def rxcui_keys(value: str) -> list[str] | None:
    """A list of the one RxCUI that a value stands for, without padding.

    The list is empty for the placeholder 0. A value that is not a number gives None.
    """
    number = _NUMBER.fullmatch(value.strip())
    if number is None:
        return None
    digits = number[1].lstrip("0")
    return [digits] if digits else []
