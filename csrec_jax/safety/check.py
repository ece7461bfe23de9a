"""Applies the rules to patients' records."""

import functools
from collections.abc import Sequence

import numpy as np
from jaxtyping import Int

from csrec_jax.safety.history import Facts, History, falls_under
from csrec_jax.safety.review import Findings, Review
from csrec_jax.safety.rules import LabelRules
from ehr_jax.cohort.visits import Visits
from ehr_jax.errors import unknown_name
from ehr_jax.terminology.contraindications import Contraindications
from ehr_jax.terminology.interactions import LEVELS, Interactions

_LABEL_SETS_KEPT = 256


class SafetyCheck:
    """Withholds the drugs that a patient's conditions or other drugs rule out.

    It remembers what it has worked out about codes, so keep one for many reviews.
    """

    def __init__(self, interactions: Interactions, contraindications: Contraindications) -> None:
        self.interactions, self.contraindications = interactions, contraindications
        conditions = contraindications.conditions.values()
        numbers = {condition.name: number for number, condition in enumerate(conditions)}
        self._names = tuple(numbers)
        self._days = np.array([condition.days for condition in conditions])
        self._endings, self._exceptions, self._needs = (
            [(numbers[each.name], numbers[other]) for each in conditions for other in link(each)]
            for link in (lambda c: c.ended_by, lambda c: c.unless, lambda c: c.only_with)
        )
        self._shown_by = functools.cache(
            lambda kind, code: [numbers[name] for name in contraindications.shown_by(kind, code)]
        )
        self._rules = functools.lru_cache(_LABEL_SETS_KEPT)(
            functools.partial(LabelRules, interactions, contraindications)
        )
        self._concerns = functools.cache(contraindications.concerns)

    @property
    def source(self) -> str:
        """The names and versions of both sets of rules."""
        return f"{self.interactions.source}; {self.contraindications.source}"

    def has_rules_on(self, drug: str) -> bool:
        """Whether any condition bears on a drug or class."""
        return ":" not in drug and bool(self._concerns(drug))

    def review(
        self,
        record: Visits,
        rows: Int[np.ndarray, " examples"],
        labels: tuple[str, ...],
        *,
        avoided: Sequence[str] = (),
        max_severity: str = "",
    ) -> Review:
        """Works out which labels are ruled out at each visit to prescribe for.

        Args:
            record: The patients' visits, with their codes as read.
            rows: The visits to prescribe for. Each sees its own diagnoses and procedures, its own
                drugs that fall under no label, and all of earlier visits.
            labels: The ATC codes or classes that may be recommended.
            avoided: ATC codes or classes that the user excluded, which are taken as stopped.
            max_severity: The worst interaction to allow. Here an ungraded pair is worse than
                `major`. By default, all but the major ones are allowed.
        """
        if max_severity and max_severity not in LEVELS:
            raise unknown_name("severity", max_severity, LEVELS)
        rules, history = self._rules(labels, max_severity), History(record, rows)
        conditions, codes = self._conditions(history)
        contraindicated = conditions.any(rules.withholds, len(rows))

        taken, vocabulary = history.drugs(labels)
        used = np.bincount(taken.codes, minlength=len(vocabulary)) > 0
        drugs = tuple(vocabulary[code] for code in np.flatnonzero(used))
        taken = taken._replace(keys=(np.cumsum(used) - 1)[taken.codes])
        partners = rules.partners(drugs)
        is_label = partners.under.any(axis=1)

        # A label's drug stops if it is contraindicated. Any other is not ours to stop.
        stopped = np.array([falls_under(drug, avoided) for drug in drugs], bool)[taken.keys]
        own = np.flatnonzero(is_label[taken.keys])
        examples, keys = taken.examples[own], taken.keys[own]
        holding = np.zeros((len(rows), len(self._names)), bool)
        holding[conditions.examples, conditions.keys] = True
        stopped[own] |= (holding[examples] & partners.ruled_out[keys]).any(axis=1)
        stopped[own] |= (contraindicated[examples] | ~partners.under[keys]).all(axis=1)
        taken = taken.take(~stopped)

        continuing = taken.any(partners.under, len(rows))
        # Two labels that the patient is on already are weighed against each other in `select`.
        clashing = taken.any(partners.conflicts & is_label[:, None], len(rows)) & ~continuing
        clashing |= taken.any(partners.conflicts & ~is_label[:, None], len(rows))
        findings = Findings(record.times, rows, self._names, conditions, codes, drugs, taken)
        return Review(rules, findings, contraindicated | clashing, continuing)

    def _conditions(self, history: History) -> tuple[Facts, tuple[str, ...]]:
        """The conditions that hold, less those that an exception sets aside."""
        facts, vocabulary = history.conditions(self._shown_by, self._days, self._endings)
        coded = np.zeros((len(self._names), len(history.rows)), bool)
        coded[facts.keys, facts.examples] = True
        holding = coded.copy()
        for condition, other in self._exceptions:
            holding[condition] &= ~coded[other]
        for condition, other in self._needs:
            holding[condition] &= coded[other]
        return facts.take(holding[facts.keys, facts.examples]), vocabulary
