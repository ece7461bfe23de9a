"""New patients' records, in the terms of a trained run."""

import dataclasses
from collections import Counter
from typing import Self

import numpy as np
import pandas as pd
from jaxtyping import Bool, Int

from ehr_jax.cohort.gather import gather_visits
from ehr_jax.cohort.visits import Visits
from ehr_jax.readers.records import KINDS, Coverage, Records
from ehr_jax.storage.checkpoint import Checkpoint

_CODES_SHOWN = 10


@dataclasses.dataclass(frozen=True)
class Patients:
    """Every given visit; the run's cohort filters do not apply.

    Attributes:
        source: With the codes as they were read.
        visits: With the codes that the run knows, under its names for them.
        names: For each kind, the run's name for each source code; None if it reads no such drug.
    """

    source: Visits
    visits: Visits
    names: dict[str, list[str | None]]
    coverage: Coverage
    run: Checkpoint

    @classmethod
    def encode(cls, records: Records, run: Checkpoint) -> Self:
        config = run.config.cohort
        source, _ = gather_visits(records.events, systemic_only=config.systemic_only)
        if records.uncoded is not None:
            source = _with_uncoded(source, records.uncoded, run.config.spec.task.recommends)
        names = {kind: run.lexicon.names(source.vocabularies[kind], kind, config) for kind in KINDS}
        visits = source
        for kind in KINDS:
            visits = visits.rename(kind, names[kind], run.lexicon.vocabularies[kind])
        return cls(source, visits, names, records.coverage, run)

    def __len__(self) -> int:
        return len(self.visits.lengths)

    def select(self, patients: Int[np.ndarray, " chosen"]) -> Self:
        if len(patients) == len(self) and (patients == np.arange(len(self))).all():
            return self
        source, visits = self.source.of_patients(patients), self.visits.of_patients(patients)
        return dataclasses.replace(self, source=source, visits=visits)

    def unknown(self, kind: str) -> Bool[np.ndarray, " source_codes"]:
        known = {None, *self.visits.vocabularies[kind]}
        return np.array([name not in known for name in self.names[kind]], bool)

    def unknown_codes(self) -> dict[str, dict[str, int]]:
        """For each kind, the visits with each code outside the vocabulary, commonest first."""
        found = {}
        for kind, matrix in self.source.codes.items():
            uses = np.bincount(matrix.indices, minlength=matrix.shape[1]) * self.unknown(kind)
            counts = {self.source.vocabularies[kind][i]: int(uses[i]) for i in np.flatnonzero(uses)}
            found[kind] = dict(Counter(counts).most_common())
        return found

    def summary(self) -> list[str]:
        lines = self.coverage.summary()
        for kind, counts in self.unknown_codes().items():
            if counts:
                shown = [f"{code} ({n:,})" for code, n in list(counts.items())[:_CODES_SHOWN]]
                lines.append(
                    f"Ignored {kind} codes that the run does not know: {len(counts):,}. "
                    f"Commonest, with their visits: {', '.join(shown)}."
                )
        return lines


def _with_uncoded(visits: Visits, uncoded: pd.DataFrame, newest_matters: bool) -> Visits:
    """Training never sees a visit without events, and neither does predicting, but for two cases.

    A patient who has no other visit must still be answered, and so must a visit to prescribe for.
    """
    newest = uncoded.sort_values("time", kind="stable").drop_duplicates("patient_id", keep="last")
    coded_until = pd.Series(visits.times[visits.last], visits.patient_ids)
    coded_until = coded_until.reindex(newest["patient_id"].astype(str)).to_numpy()
    later = newest["time"].to_numpy() > coded_until
    return visits.with_empty_visits(newest[np.isnat(coded_until) | (later & newest_matters)])
