"""The drugs that an ATC class, or a named group in a rule, stands for."""

import functools
from collections.abc import Collection

from ehr_jax.terminology.formulary import data_rows, load_formulary
from ehr_jax.terminology.names import code_name
from ehr_jax.terminology.routes import SYSTEMIC

# Of a whole class with more members than this, the class's name is the easier to read.
_MEMBERS_NAMED = 3


def rule_codes(text: str) -> list[str]:
    """The ATC codes of a rule's list of drugs, whose words are codes, groups or ingredients."""
    codes = []
    for word in text.split():
        ingredient = load_formulary().ingredients.get(word.lower())
        code = ingredient and ingredient.code_for(SYSTEMIC)
        codes += _groups().get(word.lower(), [code or word.upper()])
    return codes


@functools.cache
def members(code: str) -> tuple[str, ...]:
    """The codes of the formulary's drugs in a class, or else the code itself."""
    if len(code) >= 7:
        return (code,)
    found = sorted(each for each in load_formulary().by_code if each.startswith(code))
    return tuple(found) or (code,)


@functools.cache
def usual_members(code: str) -> tuple[str, ...]:
    """The members that a prescriber means by a class: sotalol is not one of C07AA's.

    They are listed for the common antihypertensive classes. Any other class means all its members.
    """
    listed = [each for name, codes in _usual().items() if name.startswith(code) for each in codes]
    return tuple(listed) or members(code)


def member_names(codes: Collection[str]) -> str:
    """The names of some drugs, with commas between them. A large, whole class is named once."""
    names = []
    for code in sorted(codes):
        siblings = members(code[:5])
        whole = len(siblings) > _MEMBERS_NAMED and all(each in codes for each in siblings)
        whole &= code[:5] in _named_classes()
        names.append(code_name("medication", code[:5] if whole else code) or code)
    return ", ".join(dict.fromkeys(names))


@functools.cache
def _named_classes() -> set[str]:
    return {row["code"] for row in data_rows("class_names.csv")}


@functools.cache
def _groups() -> dict[str, list[str]]:
    return {row["group"]: row["codes"].split() for row in data_rows("interaction_groups.csv")}


@functools.cache
def _usual() -> dict[str, list[str]]:
    return {row["class"]: rule_codes(row["ingredients"]) for row in data_rows("usual_members.csv")}
