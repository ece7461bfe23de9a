"""What an ATC code tells by itself: its shape, classes and site, and if it is a combination."""

import re

from ehr_jax.terminology.routes import SYSTEMIC

# Levels 2 to 5: C07, C07A, C07AB, C07AB02.
_ATC_CODE = re.compile(r"[ABCDGHJLMNPRSV][0-9]{2}(?:[A-Z](?:[A-Z](?:[0-9]{2})?)?)?")
# Classes of fixed combinations, and the level-5 numbers from 50 that ATC keeps for them.
_COMBINATION = re.compile(
    r"A10BD|C02[LN]|C03(A[BHX]|B[BK]|CB|E)|C07[B-F]|C08G|C09[BD]|C10B|J01RA|J04AM|J05AR|N02AJ"
    r"|R03A[KL]|D07[BCX]|S0[123]C|.{5}[5-7]"
)

# The longest prefix decides. Classes that are not listed are systemic.
_CLASS_SITES = {
    "A01": ("mouth",),
    "B05C": ("irrigation",),
    "C05A": ("skin",),
    "C05B": ("skin",),
    "D": ("skin",),
    "D01B": (SYSTEMIC,),
    "D05B": (SYSTEMIC,),
    "D10B": (SYSTEMIC,),
    "D11AH05": (SYSTEMIC,),  # dupilumab
    "G01": ("vagina",),
    "G02B": ("vagina",),
    "G02CC": ("vagina",),
    "M02": ("skin",),
    "P03": ("skin",),
    "R01A": ("nose",),
    "R02": ("mouth",),
    "R03A": ("inhaled",),
    "R03B": ("inhaled",),
    "S01": ("eye",),
    "S01EC01": (SYSTEMIC,),  # acetazolamide
    "S01EC05": (SYSTEMIC,),  # methazolamide
    "S02": ("ear",),
    "S03": ("eye", "ear"),
}


def is_atc(code: str) -> bool:
    """Whether an upper-case string is shaped like an ATC code of three or more characters."""
    return _ATC_CODE.fullmatch(code) is not None


def is_combination(code: str) -> bool:
    """Whether the code is for products with several ingredients."""
    return _COMBINATION.match(code) is not None


def classes_above(code: str) -> list[str]:
    """The classes that hold the code, from level 2 down: C07, C07A and C07AB for C07AB02."""
    return [code[:length] for length in (3, 4, 5) if length < len(code)]


def class_sites(code: str) -> tuple[str, ...]:
    """The sites that the code's class is meant for."""
    prefixes = (code[:length] for length in (7, 5, 4, 3, 1))
    return next((_CLASS_SITES[each] for each in prefixes if each in _CLASS_SITES), (SYSTEMIC,))
