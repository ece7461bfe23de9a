"""Which drugs interact, by the project's own rules or by a user's list (`--ddi_file`)."""

import collections
import functools
import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np
from jaxtyping import Bool, Float, Int

from ehr_jax.errors import unknown_name
from ehr_jax.terminology.atc import classes_above
from ehr_jax.terminology.drug_classes import members, rule_codes, usual_members
from ehr_jax.terminology.formulary import data_rows
from ehr_jax.terminology.interaction_files import (
    SEVERITIES,
    Interaction,
    content_hash,
    read_interaction_file,
)

__all__ = ["LEVELS", "SEVERITIES", "Interaction", "Interactions", "level_of", "load_interactions"]

LEVELS = ("none", *SEVERITIES)
_WEIGHTS = np.array([0, 0.1, 0.5, 1, 1], np.float32)
_OWN_SOURCE = "ehr-jax rules"
_OWN_FILES = ("interaction_rules.csv", "interaction_groups.csv", "usual_members.csv")


class Interactions:
    """Interacting pairs of ATC codes or classes.

    A rule on a class holds for every code in it. A class does not inherit one member's rule: the
    project's rules must hold for all its usual members. A user's list names ingredients and has
    gaps, so it must hold for most of the usual members that it mentions at all. No code interacts
    with itself.

    Attributes:
        source: A short name for reports, with a hash of the rules' content.
        unmapped: Drugs of a user's list that have no ATC code, with their pairs, commonest first.
    """

    def __init__(
        self, source: str, rules: Iterable[Interaction], unmapped: Mapping[str, int]
    ) -> None:
        self.source = source
        self.unmapped = dict(unmapped)
        self._numbers: dict[str, int] = {}
        self._rules: dict[tuple[int, int], list[Interaction]] = {}
        for rule in rules:
            first = self._numbers.setdefault(rule.first, len(self._numbers))
            second = self._numbers.setdefault(rule.second, len(self._numbers))
            self._rules.setdefault((first, second), []).append(rule)
        self._within: dict[str, list[str]] = {}
        for code in self._numbers:
            for parent in classes_above(code):
                self._within.setdefault(parent, []).append(code)

    @property
    def is_own(self) -> bool:
        """Whether these are the project's rules, of any version, and not a user's list."""
        return self.source.startswith(f"{_OWN_SOURCE} (model-labelled")

    def matrix(
        self, codes: Sequence[str], min_severity: str = "moderate"
    ) -> Bool[np.ndarray, "codes codes"]:
        """Which pairs interact at least this severely, as the DDI rate counts them.

        An ungraded pair always counts. The matrix is symmetric, with a false diagonal.
        """
        return self.levels(codes, codes) >= max(level_of(min_severity), 1)

    def weights(self, codes: Sequence[str]) -> Float[np.ndarray, "codes codes"]:
        """Each pair's weight in a loss: 0.1 if minor, 0.5 if moderate, 1 if major or ungraded."""
        return _WEIGHTS[self.levels(codes, codes)]

    def levels(
        self, first: Sequence[str], second: Sequence[str], *, graded_only: bool = False
    ) -> Int[np.ndarray, "first second"]:
        """The worst severity of each pair, as an index into `LEVELS`."""
        (left, in_first), (right, in_second) = self._membership(first), self._membership(second)
        worst = self._member_levels(left, right, graded_only)
        pairs = in_first @ _different(left, right).astype(np.float32) @ in_second.T
        levels = np.zeros(pairs.shape, np.int8)
        for level in range(worst.max(initial=0)):
            levels += self._holds(
                in_first @ (worst > level).astype(np.float32) @ in_second.T, pairs
            )
        return levels * _different(first, second)

    def between(self, a: str, b: str, *, graded_only: bool = False) -> list[Interaction]:
        """The ways in which two codes interact, worst first, each with `a`'s side as `first`."""
        worst = LEVELS[self.levels([a], [b], graded_only=graded_only)[0, 0]]
        if worst == "none":
            return []
        pairs = [(m, n) for m in self._usual(a) for n in self._usual(b) if m != n]
        examples: dict[tuple[str, str], Interaction] = {}
        counts = collections.Counter[tuple[str, str]]()
        for pair in pairs:
            ways = {(rule.severity, rule.mechanism): rule for rule in self._rules_for(*pair)}
            examples = ways | examples
            counts.update(ways.keys())
        # Members may reach the class's severity by different mechanisms. The commonest stays.
        commonest = next(way for way, _ in counts.most_common() if way[0] == worst)
        kept = [way for way, n in counts.items() if way == commonest or self._holds(n, len(pairs))]
        rules = (examples[way] for way in kept if not (graded_only and way[0] == "unknown"))
        return sorted(rules, key=_worst_first)

    def member_rules(self, a: str, b: str) -> list[Interaction]:
        """The interactions between members of two codes that are worse than `between` gives.

        Each is the worst of one pair of drugs, with `a`'s member as `first` and `b`'s as `second`.
        """
        left, right = self._members(a), self._members(b)
        worst = self._member_levels(left, right, graded_only=False)
        if a == b or not worst.any():
            return []
        return [
            min(self._rules_for(left[i], right[j]), key=_worst_first)._replace(
                first=left[i], second=right[j]
            )
            for i, j in np.argwhere(worst > self.levels([a], [b]))
        ]

    def rules_about(self, codes: Sequence[str]) -> list[Interaction]:
        """Every rule that can join one of these codes, or one of their members, to any drug."""
        related = {number for code in codes for number in self._holders(code)}
        related |= {self._numbers[each] for code in codes for each in self._within.get(code, ())}
        return [rule for pair, rules in self._rules.items() if related & {*pair} for rule in rules]

    def _holds[Count: (int, np.ndarray)](self, interacting: Count, pairs: Count) -> Count:
        """Whether so many interacting pairs of members make their classes interact."""
        return (interacting > 0) & (interacting >= (pairs if self.is_own else pairs // 2 + 1))

    def _holders(self, code: str) -> list[int]:
        """The numbers of the rules' codes that hold this one or equal it."""
        holding = (*classes_above(code), code)
        return [self._numbers[each] for each in holding if each in self._numbers]

    def _members(self, code: str) -> list[str]:
        named = (each for each in self._within.get(code, ()) if len(each) == 7)
        return sorted({*members(code), *named})

    def _usual(self, code: str) -> Sequence[str]:
        if self.is_own:
            return usual_members(code)
        # A list may name drugs that the formulary lacks, which count where all members are usual.
        everyone = usual_members(code) == members(code)
        usual = self._members(code) if everyone else usual_members(code)
        return [each for each in usual if self._holders(each)]

    def _membership(
        self, codes: Sequence[str]
    ) -> tuple[list[str], Float[np.ndarray, "codes members"]]:
        """The usual members of all the codes, and a 0/1 matrix of which code has which."""
        usual = [self._usual(code) for code in codes]
        places = {each: i for i, each in enumerate(dict.fromkeys(itertools.chain(*usual)))}
        belongs = np.zeros((len(codes), len(places)), np.float32)
        for row, drugs in enumerate(usual):
            belongs[row, [places[each] for each in drugs]] = 1
        return list(places), belongs

    def _member_levels(
        self, left: Sequence[str], right: Sequence[str], graded_only: bool
    ) -> Int[np.ndarray, "left right"]:
        """The worst level among the rules that hold both drugs of each pair."""
        # A code has at most four holders. Padding points at the table's last row, which is empty.
        of_left, of_right = (
            np.array([[*self._holders(code), *[-1] * 4][:4] for code in side], int).reshape(-1, 4)
            for side in (left, right)
        )
        table = self._tables[int(graded_only)]
        return table[of_left].max(axis=1)[:, of_right].max(axis=2) * _different(left, right)

    @functools.cached_property
    def _tables(self) -> Int[np.ndarray, "2 codes codes"]:
        """The worst level of each pair of the rules' codes: of all rules, and of the graded."""
        tables = np.zeros((2, len(self._numbers) + 1, len(self._numbers) + 1), np.int8)
        for (first, second), rules in self._rules.items():
            tables[0, first, second] = max(level_of(rule.severity) for rule in rules)
            graded = (level_of(rule.severity) for rule in rules if rule.severity != "unknown")
            tables[1, first, second] = max(graded, default=0)
        return np.maximum(tables, tables.transpose(0, 2, 1))

    def _rules_for(self, a: str, b: str) -> Iterator[Interaction]:
        for of_a, of_b in itertools.product(self._holders(a), self._holders(b)):
            yield from self._rules.get((of_a, of_b), ())
            for rule in self._rules.get((of_b, of_a), ()):
                yield rule._replace(first=rule.second, second=rule.first)


def level_of(severity: str) -> int:
    """A severity's index in `LEVELS`, which run from `none` to `unknown`."""
    if severity not in LEVELS:
        raise unknown_name("severity", severity, LEVELS)
    return LEVELS.index(severity)


def load_interactions(ddi_file: Path | None = None) -> Interactions:
    """The project's model-labelled rules, or instead those of a user's file.

    >>> rules = load_interactions()
    >>> rules.between("C07AB02", "C08DA01")[0].severity  # metoprolol and verapamil
    'major'
    >>> rules.between("C07AA", "C03CA")  # Only sotalol interacts with loop diuretics.
    []
    >>> {rule.first for rule in rules.member_rules("C07AA", "C03CA")}
    {'C07AA07'}
    """
    return _own_rules() if ddi_file is None else Interactions(*read_interaction_file(ddi_file))


@functools.cache
def _own_rules() -> Interactions:
    rules = (
        Interaction(first, second, row["severity"], row["mechanism"])
        for row in data_rows("interaction_rules.csv")
        for first, second in itertools.product(rule_codes(row["first"]), rule_codes(row["second"]))
        # Within a group, a drug is no partner of itself, though two members of one class are.
        if first != second or len(first) < 7
    )
    version = content_hash(map(Path(__file__).with_name, _OWN_FILES))
    return Interactions(f"{_OWN_SOURCE} (model-labelled, {version})", rules, {})


def _different(first: Sequence[str], second: Sequence[str]) -> Bool[np.ndarray, "first second"]:
    return np.array(first, str)[:, None] != np.array(second, str)[None, :]


def _worst_first(rule: Interaction) -> tuple[int, Interaction]:
    return -level_of(rule.severity), rule
