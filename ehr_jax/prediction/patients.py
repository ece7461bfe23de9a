"""New patients' records, in the terms of a trained run."""

import dataclasses
from collections import Counter
from typing import Self

import numpy as np
import pandas as pd
from jaxtyping import Bool, Int

from ehr_jax.cohort.gather import gather_visits
from ehr_jax.cohort.visits import Visits
from ehr_jax.readers.records import Coverage, Records
from ehr_jax.training.states import TrainedModel

_CODES_SHOWN = 10


@dataclasses.dataclass(frozen=True)
class NewPatients:
    """Every given visit. The run's cohort filters do not apply.

    Attributes:
        record: The visits with their codes as they were read.
        visits: The same visits with the codes that the run knows, under its names for them.
        names: For each of the run's kinds, its name for each code of the record; None for a drug
            outside its classes.
    """

    record: Visits
    visits: Visits
    names: dict[str, list[str | None]]
    coverage: Coverage
    trained: TrainedModel

    @classmethod
    def encode(cls, records: Records, trained: TrainedModel) -> Self:
        """Reads an event table as the trained model's own data was read."""
        config, lexicon = trained.config.cohort, trained.lexicon
        record, _ = gather_visits(records.events, systemic_only=config.systemic_only)
        if records.uncoded is not None:
            record = _with_uncoded(record, records.uncoded)
        record = trained.task.timeline(record)
        names = {k: lexicon.names(record.vocabularies[k], k, config) for k in lexicon.vocabularies}
        visits = record.recode(names, lexicon.vocabularies)
        return cls(record, visits, names, records.coverage, trained)

    def __len__(self) -> int:
        return len(self.visits.lengths)

    def select(self, patients: Int[np.ndarray, " chosen"]) -> Self:
        """These patients alone, in this order."""
        if len(patients) == len(self) and (patients == np.arange(len(self))).all():
            return self
        record, visits = self.record.of_patients(patients), self.visits.of_patients(patients)
        return dataclasses.replace(self, record=record, visits=visits)

    def unknown(self, kind: str) -> Bool[np.ndarray, " record_codes"]:
        """Which of the record's codes of a kind are outside the run's vocabulary."""
        known = {None, *self.visits.vocabularies[kind]}
        return np.array([name not in known for name in self.names[kind]], bool)

    def unknown_codes(self) -> dict[str, dict[str, int]]:
        """For each kind, the visits with each code outside the vocabulary, commonest first."""
        found = {}
        for kind in self.names:
            matrix = self.record.codes[kind]
            uses = np.bincount(matrix.indices, minlength=matrix.shape[1]) * self.unknown(kind)
            counts = {self.record.vocabularies[kind][i]: int(uses[i]) for i in np.flatnonzero(uses)}
            found[kind] = dict(Counter(counts).most_common())
        return found

    def summary(self) -> list[str]:
        """What was read and what was ignored, as lines to print."""
        lines = self.coverage.summary()
        for kind, counts in self.unknown_codes().items():
            if counts:
                shown = [f"{code} ({n:,})" for code, n in list(counts.items())[:_CODES_SHOWN]]
                lines.append(
                    f"Ignored {kind} codes that the run does not know: {len(counts):,}. "
                    f"Commonest, with their visits: {', '.join(shown)}."
                )
        return lines


def _with_uncoded(visits: Visits, uncoded: pd.DataFrame) -> Visits:
    """Adds each patient's newest visit if it has no event, for the task to keep or drop."""
    newest = uncoded.sort_values("time", kind="stable").drop_duplicates("patient_id", keep="last")
    coded_until = pd.Series(visits.times[visits.last], visits.patient_ids)
    coded_until = coded_until.reindex(newest["patient_id"].astype(str)).to_numpy()
    later = newest["time"].to_numpy() > coded_until
    return visits.with_empty_visits(newest[np.isnat(coded_until) | later])
