"""Which drugs a patient's conditions rule out, by the project's own rules or by a user's file."""

import dataclasses
import fnmatch
import functools
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from ehr_jax import tabular
from ehr_jax.errors import UserError, unknown_name
from ehr_jax.terminology import icd
from ehr_jax.terminology.atc import is_atc
from ehr_jax.terminology.drug_classes import members, rule_codes, usual_members
from ehr_jax.terminology.interaction_files import content_hash

ACTIONS = ("withhold", "caution")
# Longer than any record, and short enough to add to a date.
LIFE = 1_000_000

_CODE_COLUMNS = {"diagnosis": "diagnoses", "procedure": "procedures"}
_LINKS = ("ended_by", "unless", "only_with")
_DEFINITION = (*_CODE_COLUMNS.values(), "days", *_LINKS)
_REQUIRED = ("condition", "drugs", "action", "days")
_COLUMNS = {name: (name,) for name in (*_REQUIRED, "reason", *_DEFINITION)}
_ICD_PATTERN = re.compile(r"[0-9A-Z](?:[0-9A-Z?]|\[[0-9A-Z-]+\])+\$?")


@dataclasses.dataclass(frozen=True)
class Condition:
    """A state of the patient that codes show, and how long it holds.

    Attributes:
        patterns: For `diagnosis` and `procedure`, shell patterns over codes, such as `icd10:J45*`.
        days: How long it holds after its latest code. `LIFE` means for good.
        ended_by: Conditions whose codes end it, on the same visit or a later one.
        unless: Conditions that set it aside while their own codes hold, as a pacemaker does.
        only_with: Conditions whose codes must hold too.
    """

    name: str
    patterns: Mapping[str, tuple[str, ...]]
    days: int
    ended_by: tuple[str, ...]
    unless: tuple[str, ...]
    only_with: tuple[str, ...]


class Contraindication(NamedTuple):
    """A rule: in a condition, these ATC codes or classes get one of `ACTIONS`, for a reason."""

    condition: str
    drugs: tuple[str, ...]
    action: str
    reason: str


class Concern(NamedTuple):
    """What a condition means for one drug or class.

    Attributes:
        members: The members that it is limited to. It is empty if it holds for the whole class.
    """

    action: str
    reason: str
    members: tuple[str, ...]


class Contraindications:
    """Drug-disease rules.

    Attributes:
        source: A short name for reports, with a hash of the rules' content.
        conditions: The conditions, by name.
        rules: The rules about them.
    """

    def __init__(
        self, source: str, conditions: Sequence[Condition], rules: Sequence[Contraindication]
    ) -> None:
        self.source, self.rules = source, tuple(rules)
        self.conditions = {condition.name: condition for condition in conditions}
        self._expressions = {
            kind: {
                condition.name: re.compile("|".join(map(fnmatch.translate, patterns)))
                for condition in conditions
                if (patterns := condition.patterns[kind])
            }
            for kind in _CODE_COLUMNS
        }

    def shown_by(self, kind: str, code: str) -> list[str]:
        """The conditions that a diagnosis or procedure, such as `icd10:I442`, is a code of."""
        return [name for name, codes in self._expressions[kind].items() if codes.match(code)]

    def concerns(self, drug: str) -> dict[str, list[Concern]]:
        """For each condition that bears on an ATC code or class, what it means for it.

        A rule holds for a class when it covers all the usual members. A condition that withholds
        the drug gives no lesser concern beside that.
        """
        touching: dict[str, list[tuple[Contraindication, set[str]]]] = {}
        for rule in self.rules:
            covered = {each for each in members(drug) if each.startswith(rule.drugs)}
            covered |= {each for each in rule.drugs if len(each) == 7 and each.startswith(drug)}
            if covered:
                touching.setdefault(rule.condition, []).append((rule, covered))
        usual = {*usual_members(drug)}
        return {name: _concerns(rules, usual) for name, rules in touching.items()}


def load_contraindications(path: Path | None = None) -> Contraindications:
    """The project's model-labelled rules, or instead those of a user's file.

    >>> rules = load_contraindications()
    >>> rules.shown_by("diagnosis", "icd10:Z3A20")
    ['pregnancy']
    >>> rules.concerns("C09AA")["pregnancy"]
    [Concern(action='withhold', reason='can harm the fetus', members=())]
    """
    if path is None:
        return _own_rules()
    conditions, rules = _read(path)
    return Contraindications(f"{path.name} ({content_hash([path])})", conditions, rules)


@functools.cache
def _own_rules() -> Contraindications:
    names = "contraindications.csv", "interaction_groups.csv", "usual_members.csv"
    files = [Path(__file__).with_name(name) for name in names]
    source = f"ehr-jax contraindications (model-labelled, {content_hash(files)})"
    return Contraindications(source, *_read(files[0]))


def _concerns(rules: list[tuple[Contraindication, set[str]]], usual: set[str]) -> list[Concern]:
    """One condition's concerns for a class, from its rules with the members that each covers."""
    withholding = [(rule, covered) for rule, covered in rules if rule.action == "withhold"]
    if usual <= {*covered for _, covered in withholding}:
        reasons = dict.fromkeys(rule.reason for rule, covered in withholding if covered & usual)
        return [Concern("withhold", "; ".join(filter(None, reasons)), ())]
    return [
        Concern(rule.action, rule.reason, () if usual <= covered else tuple(sorted(covered)))
        for rule, covered in rules
    ]


def _read(path: Path) -> tuple[list[Condition], list[Contraindication]]:
    frame = tabular.read_table(path, _COLUMNS, _REQUIRED)
    rows = frame.reindex(columns=list(_COLUMNS)).astype("str").fillna("").to_dict("records")
    rows = [row for row in rows if any(row.values())]
    names = {row["condition"] for row in rows}
    conditions: dict[str, Condition] = {}
    rules = []
    for number, row in enumerate(rows, start=1):
        name = row["condition"]
        try:
            if not name:
                raise UserError("The condition has no name.")
            if name not in conditions:
                conditions[name] = _condition(row, names)
            elif any(map(row.get, _DEFINITION)) and _condition(row, names) != conditions[name]:
                raise UserError(
                    "An earlier row gives this condition other codes, days or links. Leave them "
                    "empty here, or use another name."
                )
            if row["drugs"] or row["action"]:
                rules.append(_rule(row))
        except UserError as error:
            raise UserError(f"{path}, row {number} ({name!r}): {error}") from None
    if not rules:
        raise UserError(f"{path} has no rule: no row names any drugs.")
    return list(conditions.values()), rules


def _condition(row: Mapping[str, str], names: set[str]) -> Condition:
    patterns = {kind: _patterns(row[column]) for kind, column in _CODE_COLUMNS.items()}
    if not any(patterns.values()):
        raise UserError("A condition's first row needs diagnoses or procedures, such as icd10:J45.")
    if not re.fullmatch(r"life|[0-9]+", days := row["days"].lower()):
        raise UserError(f"The days must be a whole number or 'life', not {row['days']!r}.")
    links = [tuple(filter(None, map(str.strip, row[column].split(";")))) for column in _LINKS]
    for other in (*link for link in links):
        if other not in names - {row["condition"]}:
            raise unknown_name("other condition", other, names - {row["condition"]})
    duration = LIFE if days == "life" else min(int(days), LIFE)
    return Condition(row["condition"], patterns, duration, *links)


def _patterns(text: str) -> tuple[str, ...]:
    """A system holds for the codes after it. Only ICD codes stand for those that they begin."""
    patterns, system = [], ""
    for word in text.split():
        named, _, code = word.rpartition(":")
        system = named.lower() or system
        if not (system and code):
            raise UserError(f"{word!r} needs a system and a code, as in icd10:J45 or icd9:493.")
        if system in ("icd9", "icd10"):
            if not _ICD_PATTERN.fullmatch(code := icd.normalize(code)):
                raise UserError(f"{word!r} is not an ICD code or a pattern such as I44[12].")
            code = code.removesuffix("$") if code.endswith("$") else f"{code}*"
        elif system.startswith("icd"):
            raise unknown_name("system", system, ("icd9", "icd10"))
        elif not code.isalnum():
            raise UserError(f"{word!r} is not a code. Put only spaces between codes.")
        patterns.append(f"{system}:{code}")
    return tuple(patterns)


def _rule(row: Mapping[str, str]) -> Contraindication:
    if (action := row["action"].lower()) not in ACTIONS:
        raise unknown_name("action", row["action"], ACTIONS)
    if not row["drugs"]:
        raise UserError("The rule names no drugs.")
    for word in row["drugs"].split():
        if not all(map(is_atc, rule_codes(word))):
            raise UserError(f"{word!r} is not an ATC code, an ingredient or a group of drugs.")
    return Contraindication(row["condition"], (*rule_codes(row["drugs"]),), action, row["reason"])
