"""The two sets of rules, worked out for one tuple of labels and one limit on severity."""

import functools
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Int

from csrec_jax.safety.history import falls_under
from ehr_jax.terminology.contraindications import Concern, Contraindications
from ehr_jax.terminology.drug_classes import member_names, members
from ehr_jax.terminology.interactions import Interaction, Interactions, level_of, load_interactions
from ehr_jax.terminology.names import code_name

# Stands in a sentence for what the partner is to the patient: recommended, or taken since a date.
ROLE = "\0"
_ACE_INHIBITORS, _ARBS = ("C09A", "C09B"), ("C09C", "C09D")


class Partner(NamedTuple):
    """How one drug or class bears on each label.

    Attributes:
        under: Whether it falls under the label, so that giving the label continues it.
        levels: The severity of their interaction, as an index into `LEVELS`.
        conflicts: Whether that is more than the limit allows.
        ruled_out: For each condition, whether it withholds this drug itself.
    """

    under: Bool[np.ndarray, " labels"]
    levels: Int[np.ndarray, " labels"]
    conflicts: Bool[np.ndarray, " labels"]
    ruled_out: Bool[np.ndarray, " conditions"]


class Sentences(NamedTuple):
    """The text about one drug or class, for each label that has any."""

    withheld: dict[int, str]
    cautions: dict[int, str]
    interactions: dict[int, str]


class LabelRules:
    """Tables and sentences for some labels. Those about a drug are made when it is first met.

    Attributes:
        concerns: For each condition, its concerns, each with a label's index.
        withholds: Which conditions withhold which labels.
        levels: The severity of each pair of labels.
        conflicts: Which labels may not be given together.
    """

    def __init__(
        self,
        interactions: Interactions,
        contraindications: Contraindications,
        labels: tuple[str, ...],
        max_severity: str,
    ) -> None:
        self.labels = labels
        self._interactions, self._contraindications = interactions, contraindications
        self._limit = level_of(max_severity or "moderate")
        # By default an ungraded pair only shows in the notes, since TWOSIDES lists most pairs.
        self._graded_only = not max_severity
        self.partner = functools.cache(self._partner)
        self.sentences = functools.cache(self._sentences)

        by_label = [self._concerns(label) for label in labels]
        self.concerns = [
            [(label, each) for label, found in enumerate(by_label) for each in found.get(name, ())]
            for name in contraindications.conditions
        ]
        _, self.levels, self.conflicts, ruled_out = self.partners(labels)
        self.withholds = ruled_out.T

    def partners(self, drugs: Sequence[str]) -> Partner:
        """Each drug's `Partner`, stacked along a first axis."""
        # An unreadable drug goes first and is cut off, so that no drugs give the right shapes too.
        empty = self.partner(":")
        columns = zip(empty, *map(self.partner, drugs), strict=True)
        return Partner._make(np.array(column)[1:] for column in columns)

    def _concerns(self, drug: str) -> dict[str, list[Concern]]:
        return {} if ":" in drug else self._contraindications.concerns(drug)

    def _partner(self, drug: str) -> Partner:
        under = np.array([falls_under(drug, [label]) for label in self.labels], bool)
        # Giving a drug's own class is continuing it, not adding a second one.
        applies = ~under & (":" not in drug)
        dual = np.array([_is_dual_blockade(drug, label) for label in self.labels], bool)
        floor = dual * load_interactions().levels([drug], self.labels)[0] if dual.any() else 0
        levels, limited = (
            np.maximum(self._interactions.levels([drug], self.labels, graded_only=graded)[0], floor)
            for graded in (False, self._graded_only)
        )
        concerns = self._concerns(drug)
        ruled_out = [
            any(each.action == "withhold" and not each.members for each in concerns.get(name, ()))
            for name in self._contraindications.conditions
        ]
        return Partner(
            under, levels * applies, (limited > self._limit) & applies, np.array(ruled_out)
        )

    def _sentences(self, drug: str) -> Sentences:
        partner, sentences = self.partner(drug), Sentences({}, {}, {})
        name = code_name("medication", drug)
        for index in np.flatnonzero(partner.levels).tolist():
            rule, source = self._worst_rule(self.labels[index], drug, partner.conflicts[index])
            titled = f"{drug} {name}".strip()
            sentences.interactions[index] = (
                f"{rule.severity} with {titled} ({ROLE}){_why(rule)} [{source}]"
            )
            if partner.conflicts[index]:
                named = f"{name or 'a drug'} ({drug}, {ROLE})"
                sentences.withheld[index] = f"{rule.severity} interaction with {named}{_why(rule)}"
        for index in np.flatnonzero(~partner.under & (":" not in drug)).tolist():
            if cautions := self._member_cautions(self.labels[index], drug):
                sentences.cautions[index] = " | ".join(cautions)
        return sentences

    def _worst_rule(self, label: str, drug: str, conflicts: bool) -> tuple[Interaction, str]:
        """The rule to quote, and its source. One that withholds by default is a graded one."""
        sources = [self._interactions, *[load_interactions()] * _is_dual_blockade(label, drug)]
        graded_only = conflicts and self._graded_only
        found = [
            (rule, each.source)
            for each in sources
            for rule in each.between(label, drug, graded_only=graded_only)
        ]
        return max(found, key=lambda pair: level_of(pair[0].severity))

    def _member_cautions(self, label: str, drug: str) -> list[str]:
        """A sentence for each way in which only some members interact, if it is not minor."""
        ways: dict[tuple[str, str], list[Interaction]] = {}
        for rule in self._interactions.member_rules(label, drug):
            if rule.severity in ("moderate", "major"):
                ways.setdefault((rule.severity, _why(rule)), []).append(rule)
        sentences = []
        for (severity, why), rules in ways.items():
            own, other = {rule.first for rule in rules}, {rule.second for rule in rules}
            everyone = own >= {*members(label)}
            # Where the exception is among another label's members, that label has the caution.
            if everyone and drug in self.labels:
                continue
            whole = other >= {*members(drug)}
            partner = (whole and code_name("medication", drug)) or member_names(other)
            subject = "" if everyone else limited_to(own, avoid=severity == "major")
            sentences.append(
                f"{subject}{severity} interaction with {partner} ({drug}, {ROLE}){why}"
            )
        return sentences


def limited_to(codes: Collection[str], *, avoid: bool) -> str:
    """The opening of a caution that concerns only some members of a class."""
    return f"{'avoid' if avoid else 'for'} {member_names(codes)}: "


def _is_dual_blockade(a: str, b: str) -> bool:
    """Whether these are an ACE inhibitor and an ARB, which no user's list can allow by omission."""
    return any(x.startswith(_ACE_INHIBITORS) and y.startswith(_ARBS) for x, y in ((a, b), (b, a)))


def _why(rule: Interaction) -> str:
    return f": {rule.mechanism}" if rule.mechanism else ""
