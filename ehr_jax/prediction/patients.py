"""New patients' records, in the terms of a trained run."""

import dataclasses
from collections import Counter
from typing import Self

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int
from scipy import sparse

from ehr_jax.cohort.gather import gather_visits
from ehr_jax.cohort.naming import model_kinds, readable
from ehr_jax.cohort.visits import UNREAD_MEDICATION, Visits, code_columns, kind_name
from ehr_jax.errors import unknown_name
from ehr_jax.metrics.labels import ratio
from ehr_jax.readers.records import UNCODED_VISITS, Coverage, Records
from ehr_jax.training.states import TrainedModel

_CODES_SHOWN = 10
_VISITS = ("last", "next")


@dataclasses.dataclass(frozen=True)
class NewPatients:
    """Every given visit, arranged so that each patient's last is the one to answer for.

    The run's cohort filters do not apply.

    Attributes:
        given: The visits as they were read.
        visit: The choice that arranged them: `last`, `next`, or empty for the task's default.
        record: The arranged visits, with their codes as they were read.
        visits: The same rows as the model reads them, under the run's names for its codes.
        names: For each of the run's kinds, its name for each code of the record, or None for a
            drug that is not of that kind.
    """

    given: Visits
    visit: str
    record: Visits
    visits: Visits
    names: dict[str, list[str | None]]
    coverage: Coverage
    trained: TrainedModel

    @classmethod
    def encode(cls, records: Records, trained: TrainedModel, visit: str = "") -> Self:
        """Reads an event table as the trained model's own data was read."""
        systemic_only = trained.config.cohort.systemic_only
        given, _ = gather_visits(records.events, systemic_only=systemic_only)
        if records.uncoded is not None:
            given = _with_uncoded(given, records.uncoded)
        if records.unmapped is not None:
            given = _with_unread(given, records.unmapped)
        return cls._arranged(given, visit, records.coverage, trained)

    @classmethod
    def _arranged(
        cls, given: Visits, visit: str, coverage: Coverage, trained: TrainedModel
    ) -> Self:
        if visit and visit not in _VISITS:
            raise unknown_name("visit", visit, _VISITS)
        config, lexicon = trained.config.cohort, trained.lexicon
        timeline = trained.task.timeline(given, visit, config, trained.profile)
        record, inputs = (model_kinds(visits, config) for visits in timeline)
        names = {k: lexicon.names(record.vocabularies[k], k, config) for k in lexicon.vocabularies}
        visits = readable(inputs, config).recode(names, lexicon.vocabularies)
        return cls(given, visit, record, visits, names, coverage, trained)

    def __len__(self) -> int:
        return len(self.visits.lengths)

    def at(self, visit: str) -> Self:
        """The same patients, arranged for this choice of visit. An empty one changes nothing."""
        if visit in ("", self.visit):
            return self
        return self._arranged(self.given, visit, self.coverage, self.trained)

    def select(self, patients: Int[np.ndarray, " chosen"]) -> Self:
        """These patients alone, in this order."""
        if len(patients) == len(self) and (patients == np.arange(len(self))).all():
            return self
        given, record, visits = (
            own.of_patients(patients) for own in (self.given, self.record, self.visits)
        )
        return dataclasses.replace(self, given=given, record=record, visits=visits)

    def unknown(self, kind: str) -> Bool[np.ndarray, " record_codes"]:
        """Which of the record's codes of a kind are outside the run's vocabulary."""
        known = code_columns(self.visits.vocabularies[kind])
        return np.array([bool(name) and name not in known for name in self.names[kind]], bool)

    def unknown_share(self) -> Float[np.ndarray, " patients"]:
        """The share of each patient's codes that the run does not know, of kinds that it reads."""
        counts = np.zeros((2, len(self.record)))
        for kind in self.visits.kinds:
            named = [bool(name) for name in self.names[kind]]
            counts += np.array([self.unknown(kind), named], float) @ self.record.codes[kind].T
        return ratio(*map(self.record.patient_sums, counts))

    def unknown_codes(self) -> dict[str, dict[str, int]]:
        """For each kind, the visits with each code outside the vocabulary, commonest first."""
        found = {}
        for kind in self.names:
            matrix, codes = self.record.codes[kind], self.record.vocabularies[kind]
            uses = np.bincount(matrix.indices, minlength=matrix.shape[1]) * self.unknown(kind)
            counts = Counter({codes[i]: int(uses[i]) for i in np.flatnonzero(uses)})
            found[kind] = dict(counts.most_common())
        return found

    def summary(self) -> list[str]:
        """What was read and what was ignored, as lines to print."""
        given, skipped = self.given, Counter(self.coverage.skipped)
        coded = given.sizes(*(kind for kind in given.codes if kind != UNREAD_MEDICATION)) > 0
        kept = int(np.isin(given.visit_ids[~coded], self.record.visit_ids).sum())
        skipped[UNCODED_VISITS] -= kept
        lines = dataclasses.replace(self.coverage, skipped=dict(+skipped)).summary()
        if kept:
            lines.append(f"Kept newest visits that have no code, to answer for: {kept:,}.")
        for kind, counts in self.unknown_codes().items():
            if counts:
                shown = [f"{code} ({n:,})" for code, n in list(counts.items())[:_CODES_SHOWN]]
                lines.append(
                    f"Ignored {kind_name(kind)} codes that the run does not know: {len(counts):,}. "
                    f"Commonest, with their visits: {', '.join(shown)}."
                )
        return lines


def _with_uncoded(visits: Visits, uncoded: pd.DataFrame) -> Visits:
    """Adds each patient's newest visit if it has no event, for the task to keep or drop."""
    newest = uncoded.sort_values("time", kind="stable").drop_duplicates("patient_id", keep="last")
    coded_until = pd.Series(visits.times[visits.last], visits.patient_ids)
    coded_until = coded_until.reindex(newest["patient_id"].astype(str)).to_numpy()
    added = newest[np.isnat(coded_until) | (newest["time"].to_numpy() > coded_until)]
    added = added.reindex(columns=["patient_id", "visit_id", "time", "age", "sex"])
    return visits.with_empty_visits(
        np.asarray(added["patient_id"], str),
        visit_ids=np.asarray(added["visit_id"], str),
        times=added["time"].to_numpy(),
        ages=added["age"].to_numpy(np.float32),
        sexes=np.asarray(added["sex"].astype(object).fillna(""), str),
    )


def _with_unread(visits: Visits, unmapped: pd.DataFrame) -> Visits:
    """Adds the orders that could not be mapped. One on a left-out visit joins the visit before."""
    patient = pd.Index(visits.patient_ids).get_indexer(unmapped["patient_id"].astype(str))
    rows = pd.Index(visits.visit_ids).get_indexer(unmapped["visit_id"].astype(str))
    seconds = np.r_[visits.times, unmapped["time"].to_numpy()].astype(np.int64)
    clock = (np.r_[visits.patient, patient] << 40) + seconds
    before = clock[: len(visits)].searchsorted(clock[len(visits) :], "right") - 1
    rows = np.where(rows >= 0, rows, np.maximum(before, visits.first[patient]))
    orders = unmapped["order"].cat
    entries = np.ones(len(rows), bool), (rows, orders.codes.to_numpy(np.int32))
    matrix = sparse.csr_array(entries, shape=(len(visits), len(orders.categories)))
    return visits.with_kind(UNREAD_MEDICATION, matrix, {}, tuple(orders.categories))
