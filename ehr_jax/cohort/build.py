"""Builds a cohort: the filtered visits, a split, and vocabularies of its training patients."""

import dataclasses
import hashlib

import numpy as np
import pandas as pd
from jaxtyping import Bool, Int

from ehr_jax.cohort.config import CohortConfig
from ehr_jax.cohort.filters import Funnel, Stage, filter_condition, filter_patients, filter_visits
from ehr_jax.cohort.gather import gather_visits
from ehr_jax.cohort.naming import Lexicon, harmonize, known_ancestor, readable
from ehr_jax.cohort.split import TEST, TRAIN, split_patients
from ehr_jax.cohort.visits import ORDERS, OTHER_MEDICATION, RECIPROCAL_RANK, Visits, Vocabularies
from ehr_jax.errors import UserError
from ehr_jax.readers.records import SPLITS, Coverage, Records

FULL_SIZE_MEDICATION_ROWS = 4_000_000


@dataclasses.dataclass(frozen=True)
class Cohort:
    """Filtered and split visits, with codes indexed by the training vocabularies.

    Attributes:
        record: The same visits with their codes as they were read, which the safety check needs.
        split: Each patient's index into `SPLITS`.
        eligible: Whether a visit may be a target; see `CohortConfig.condition_lookahead`.
        true_diagnoses: Distinct diagnoses of each visit, those outside the vocabulary included.
        outside_vocabulary: For each kind, the codes on visits that the vocabulary leaves out.
        kept_apart: Those of them that have an ancestor in it; see `Lexicon`.
    """

    config: CohortConfig
    visits: Visits
    record: Visits
    split: Int[np.ndarray, " patients"]
    eligible: Bool[np.ndarray, " visits"]
    true_diagnoses: Int[np.ndarray, " visits"]
    outside_vocabulary: dict[str, int]
    kept_apart: Vocabularies
    funnel: tuple[Stage, ...]
    coverage: Coverage

    @property
    def lexicon(self) -> Lexicon:
        """What a run on this cohort needs in order to read other data."""
        return Lexicon(self.visits.vocabularies, self.kept_apart)

    def fingerprint(self) -> str:
        """A hash that is equal for equal content, whatever files it came from."""
        visits = self.visits
        names = (
            visits.patient_ids.tolist(),
            visits.visit_ids.tolist(),
            visits.sexes.tolist(),
            list(visits.vocabularies.values()),
        )
        digest = hashlib.sha256(repr(names).encode())
        arrays = [visits.lengths, visits.times, self.split, self.eligible, self.true_diagnoses]
        ranks = visits.channels["diagnosis"][RECIPROCAL_RANK]
        arrays += [np.nan_to_num(visits.ages * 100), ranks * 1000]
        arrays += [*(matrix.indptr, matrix.indices) for matrix in visits.codes.values()]
        arrays += [own[ORDERS] for own in visits.channels.values() if ORDERS in own]
        for array in arrays:
            digest.update(array.astype("<i8").tobytes())
        return digest.hexdigest()


def build_cohort(records: Records, config: CohortConfig, lexicon: Lexicon | None = None) -> Cohort:
    """Filters and splits the records' patients, and fits vocabularies to the training ones.

    Given a trained run's lexicon, nothing is fitted and every patient is a test patient.
    """
    visits, rows = gather_visits(records.events, systemic_only=config.systemic_only)
    table = records.events.take(rows)  # one event of each visit, for its year and split
    funnel = Funnel(visits, records.coverage, training=lexicon is None)
    filter_visits(funnel, table, config)
    eligible = filter_condition(funnel, config)
    filter_patients(funnel, config)

    record = visits.keep(funnel.kept)
    visits = harmonize(record, config, lexicon)
    if lexicon:
        split, vocabularies = np.full(len(visits.lengths), TEST), lexicon.vocabularies
    else:
        split = _split(visits, table[funnel.kept], config)
        vocabularies = {
            kind: _vocabulary(visits, kind, split, config, records) for kind in visits.codes
        }
    known = visits.recode(visits.vocabularies, vocabularies)
    return Cohort(
        config=config,
        visits=readable(known, config),
        record=record.without_channel(ORDERS).without_channel(RECIPROCAL_RANK),
        split=split,
        eligible=eligible[funnel.kept],
        true_diagnoses=visits.sizes("diagnosis"),
        outside_vocabulary={
            kind: visits.codes[kind].nnz - known.codes[kind].nnz for kind in visits.codes
        },
        kept_apart={
            kind: _kept_apart(visits, kind, {*vocabularies[kind]}) for kind in visits.codes
        },
        funnel=tuple(funnel.stages),
        coverage=records.coverage,
    )


def _split(
    visits: Visits, table: pd.DataFrame, config: CohortConfig
) -> Int[np.ndarray, " patients"]:
    if "split" not in table:
        return split_patients(visits.patient_ids, config.split, config.split_seed)
    split = pd.Index(SPLITS).get_indexer(table["split"].iloc[visits.first].astype(str))
    for part, name in enumerate(SPLITS):
        if part not in split:
            raise UserError(
                f"The source's split has no {name} patient in this cohort. "
                "Assign some, or remove the split to have one made."
            )
    return split


def _kept_apart(visits: Visits, kind: str, known: set[str | None]) -> tuple[str, ...]:
    used = (visits.vocabularies[kind][i] for i in np.flatnonzero(visits.codes[kind].sum(axis=0)))
    return tuple(code for code in used if code not in known and known_ancestor(code, known))


def _vocabulary(
    visits: Visits, kind: str, split: np.ndarray, config: CohortConfig, records: Records
) -> tuple[str, ...]:
    """The commonest codes of the training patients, in alphabetical order."""
    if config.diagnoses_only and kind != "diagnosis":
        return ()
    entries = visits.entries(kind, np.flatnonzero((split == TRAIN)[visits.patient]))
    codes, size = visits.codes[kind].indices[entries], len(visits.vocabularies[kind])
    frequency = np.bincount(codes, minlength=size)
    if kind == "medication":
        orders = np.bincount(codes, visits.channels[kind][ORDERS][entries], size)
        prescriptions = orders * len(split) / (split == TRAIN).sum()
        source_size = min(1, records.coverage.medication_rows / FULL_SIZE_MEDICATION_ROWS)
        frequency[prescriptions < config.min_prescriptions * source_size] = 0
    limit = {
        "diagnosis": config.max_diagnoses,
        "procedure": config.max_procedures,
        "medication": config.max_medications,
        OTHER_MEDICATION: config.max_other_medications,
    }.get(kind)
    commonest = np.argsort(-frequency, kind="stable")[: np.count_nonzero(frequency)]
    return tuple(visits.vocabularies[kind][code] for code in np.sort(commonest[: limit or None]))
