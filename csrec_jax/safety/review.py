"""The check's verdict on some visits: the safe set for any scores, and the reasons."""

import dataclasses
import functools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int, Shaped

from csrec_jax.safety.history import Facts
from csrec_jax.safety.rules import ROLE, LabelRules, limited_to
from csrec_jax.safety.selection import best_sets
from ehr_jax.metrics.labels import LabelSets

# A column of `Review.notes`, an example, a label and a sentence.
type Note = tuple[str, int, int, str]


class Findings(NamedTuple):
    """What the record showed for each example, with the names that the facts' indices stand for."""

    times: Shaped[np.ndarray, " visits"]
    rows: Int[np.ndarray, " examples"]
    condition_names: tuple[str, ...]
    conditions: Facts
    condition_codes: tuple[str, ...]
    drug_codes: tuple[str, ...]
    drugs: Facts

    def dates(self, facts: Facts) -> list[str]:
        """The day on which each fact was last recorded."""
        return self.times[facts.rows].astype("datetime64[D]").astype(str).tolist()


@dataclasses.dataclass(frozen=True)
class Review:
    """What `SafetyCheck.review` found.

    Attributes:
        ruled_out: The labels that a condition or a current drug withholds, whatever the scores.
        continuing: The labels that the patient is on, and that are not taken as stopped.
    """

    rules: LabelRules
    findings: Findings
    ruled_out: LabelSets
    continuing: LabelSets

    def select(self, margins: Float[np.ndarray, "examples labels"]) -> LabelSets:
        """The safe set with the greatest total margin, among the labels with no negative margin."""
        return best_sets(margins, (margins >= 0) & ~self.ruled_out, self.rules.conflicts)

    def blocked(self, sets: LabelSets) -> LabelSets:
        """The drugs of real prescriptions that the check would block.

        Among drugs that conflict with each other it blocks as few as it can, and new ones first.
        """
        bonus = self.continuing / (sets.shape[1] + 1)
        return sets & ~self.select(np.where(sets, 1 + bonus, -1))

    def notes(
        self, margins: Float[np.ndarray, "examples labels"], selected: LabelSets
    ) -> dict[str, Shaped[np.ndarray, "examples labels"]]:
        """The text of `withheld`, `cautions` and `interactions`, with ` | ` between sentences.

        A label that is ruled out needs no cautions, and only a wanted one gets `interactions`.
        """
        shown = {
            "withheld": ~selected,
            "cautions": ~self.ruled_out,
            "interactions": margins >= 0,
        }
        notes = {column: np.full(selected.shape, "", object) for column in shown}
        for found in self._on_conditions(), self._on_labels(selected), self._on_drugs(selected):
            for column, example, label, sentence in found:
                if shown[column][example, label]:
                    old = notes[column][example, label]
                    notes[column][example, label] = f"{old} | {sentence}" if old else sentence
        return notes

    def _on_conditions(self) -> Iterator[Note]:
        facts, names = self.findings.conditions, self.findings.condition_names

        @functools.cache
        def sentences(condition: int, code: int, date: str) -> list[tuple[str, int, str]]:
            evidence = f"{names[condition]} ({self.findings.condition_codes[code]}, {date})"
            found = []
            for label, (action, reason, members) in self.rules.concerns[condition]:
                column = "withheld" if action == "withhold" and not members else "cautions"
                subject = limited_to(members, avoid=action == "withhold") if members else ""
                found.append((column, label, subject + evidence + (reason and f": {reason}")))
            return found

        columns = facts.keys.tolist(), facts.codes.tolist(), self.findings.dates(facts)
        for example, *fact in zip(facts.examples.tolist(), *columns, strict=True):
            for column, label, sentence in sentences(*fact):
                yield column, example, label, sentence

    def _on_labels(self, selected: LabelSets) -> Iterator[Note]:
        for partner in np.flatnonzero(selected.any(axis=0)).tolist():
            examples = np.flatnonzero(selected[:, partner]).tolist()
            for column, label, sentence in self._sentences(
                self.rules.labels[partner], "recommended"
            ):
                for example in examples:
                    # A label that is ruled out already has its reason.
                    if column != "withheld" or not self.ruled_out[example, label]:
                        yield column, example, label, sentence

    def _on_drugs(self, selected: LabelSets) -> Iterator[Note]:
        facts, drugs = self.findings.drugs, self.findings.drug_codes
        sentences = functools.cache(self._sentences)
        partners = self.rules.partners(drugs)
        facts = facts.take(
            np.array([any(self.rules.sentences(d)) for d in drugs], bool)[facts.keys]
        )
        own_labels = [np.flatnonzero(under).tolist() for under in partners.under]
        is_own_visit = (facts.rows == self.findings.rows[facts.examples]).tolist()
        columns = facts.examples.tolist(), facts.keys.tolist(), self.findings.dates(facts)
        for example, key, date, is_own in zip(*columns, is_own_visit, strict=True):
            role = "this visit" if is_own else "previous visit"
            covering = [label for label in own_labels[key] if selected[example, label]]
            for column, label, sentence in sentences(drugs[key], role, date):
                if column == "withheld":
                    shown = not (own_labels[key] and self.continuing[example, label])
                elif column == "cautions":
                    given = (self.rules.sentences(self.rules.labels[each]) for each in covering)
                    shown = not any(label in each.cautions for each in given)
                else:
                    # A recommended class speaks for its member, unless the member's rule is worse.
                    level = partners.levels[key, label]
                    shown = all(self.rules.levels[each, label] < level for each in covering)
                if shown:
                    yield column, example, label, sentence

    def _sentences(self, drug: str, role: str, date: str = "") -> list[tuple[str, int, str]]:
        """Each column, label and sentence about a drug. Two of the columns give its date if any."""
        fill = {"withheld": date or role, "cautions": date or role, "interactions": role}
        return [
            (column, label, text.replace(ROLE, fill[column]))
            for column, by_label in self.rules.sentences(drug)._asdict().items()
            for label, text in by_label.items()
        ]
