"""Decides which visits a cohort keeps, and counts what each filter leaves."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Bool, Int

from ehr_jax.cohort.config import CohortConfig
from ehr_jax.cohort.naming import matching
from ehr_jax.cohort.split import hash_ranks
from ehr_jax.cohort.visits import Visits
from ehr_jax.errors import UserError
from ehr_jax.readers.records import SPLITS, Coverage


class Stage(NamedTuple):
    """What was left after a filter."""

    filter: str
    patients: int
    visits: int


class Funnel:
    """The visits that pass every filter so far, with a count after each."""

    def __init__(self, visits: Visits, coverage: Coverage, *, training: bool) -> None:
        self._training = training
        self.visits = visits
        self.kept = np.ones(len(visits), bool)
        self.stages = [Stage("in the source", coverage.patients, coverage.visits)]
        self.keep("with any code", self.kept, " ".join(coverage.summary()))

    @property
    def lengths(self) -> Int[np.ndarray, " patients"]:
        """How many visits each patient has left."""
        return self.visits.patient_sums(self.kept)

    def keep(self, name: str, passes: Bool[np.ndarray, " visits"], remedy: str) -> None:
        """Applies a filter to visits. If too few patients are left, the error gives `remedy`."""
        self.kept = self.kept & passes
        stage = Stage(name, int(np.count_nonzero(self.lengths)), int(self.kept.sum()))
        left = f"The filter '{name}' left {stage.patients} of {self.stages[-1].patients} patients"
        if self._training and stage.patients < len(SPLITS):
            raise UserError(f"{left}; training, validation and test need one each. {remedy}")
        if not stage.patients:
            raise UserError(f"{left}, so there is nobody to score.")
        self.stages.append(stage)

    def keep_patients(self, name: str, passes: Bool[np.ndarray, " patients"], remedy: str) -> None:
        """Applies a filter to whole patients."""
        self.keep(name, passes[self.visits.patient], remedy)


def filter_visits(funnel: Funnel, table: pd.DataFrame, config: CohortConfig) -> None:
    """Keeps the visits that are recent and complete enough. `table` has a row for each."""
    if config.after_year:
        years = table["year"] if "year" in table else table["time"].dt.year
        recent = years.to_numpy(float, na_value=np.nan) > config.after_year
        funnel.keep(f"after {config.after_year}", recent, "Try --set=after_year=0.")
    if config.all_kinds:
        kinds = "diagnosis", "procedure", "medication"
        complete = np.all([funnel.visits.sizes(kind) > 0 for kind in kinds], axis=0)
        funnel.keep("with all three kinds of code", complete, "Try --set=all_kinds=false.")


def filter_condition(funnel: Funnel, config: CohortConfig) -> Bool[np.ndarray, " visits"]:
    """Keeps the patients with the condition, and returns which visits may be targets."""
    visits = funnel.visits
    if not config.condition:
        return np.ones(len(visits), bool)
    is_condition = matching(visits.vocabularies["diagnosis"], config.condition)
    coded = visits.codes["diagnosis"] @ is_condition.astype(np.int32) > 0
    funnel.keep_patients(
        f"diagnosed with {','.join(config.condition)}",
        visits.patient_sums(coded) > 0,
        "Name other codes with --set=condition=SYSTEM:CODE, or none with --set=condition=",
    )
    before = np.cumsum(coded) - coded
    coded_earlier = before > before[visits.first][visits.patient]
    return coded_earlier | (coded & config.same_visit_codes) | config.condition_lookahead


def filter_patients(funnel: Funnel, config: CohortConfig) -> None:
    """Keeps the patients with enough visits, and then a sample of them."""
    funnel.keep_patients(
        f"with {config.min_visits} or more visits",
        funnel.lengths >= config.min_visits,
        "Lower --set=min_visits, or loosen an earlier filter: "
        + "; ".join(f"{stage.patients} patients {stage.filter}" for stage in funnel.stages)
        + ".",
    )
    sampled = funnel.lengths > 0
    if 0 < config.max_patients < sampled.sum():
        ranks = hash_ranks(funnel.visits.patient_ids[sampled], "sample")
        sampled[sampled] = ranks < config.max_patients
        funnel.keep_patients("sampled", sampled, "Raise --set=max_patients.")
