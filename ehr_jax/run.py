"""A trained run: its scores, and predictions and explanations for new patients."""

import dataclasses
import functools
import json
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Bool

from ehr_jax import readers
from ehr_jax.cohort import leaks
from ehr_jax.cohort.build import Cohort, build_cohort
from ehr_jax.cohort.visits import Visits
from ehr_jax.errors import UserError
from ehr_jax.evaluation import results
from ehr_jax.prediction import occlusion, page
from ehr_jax.prediction.engine import Engine
from ehr_jax.prediction.patients import Patients
from ehr_jax.prediction.predictor import Predictor
from ehr_jax.readers.records import Records, Source
from ehr_jax.storage import checkpoint, workdir
from ehr_jax.storage.files import in_bucket, locate
from ehr_jax.task import Limits

type Data = pd.DataFrame | Source | str | os.PathLike
MAX_EXPLAINED_PATIENTS = 1000
# The filters that suit a dataset, not a model, and so follow the dataset being scored.
_DATASET_FILTERS = ("all_kinds", "after_year", "max_patients")


class Explanation(NamedTuple):
    """One patient's predictions, the effect of each cause on each, and both as an HTML page."""

    patient_id: str
    predictions: pd.DataFrame
    causes: pd.DataFrame
    html: str


class Evaluation(NamedTuple):
    """`metrics` is laid out like a run's `metrics.json`, with the vocabulary's coverage."""

    metrics: dict[str, Any]
    cohort: Cohort

    @property
    def scores(self) -> pd.DataFrame:
        return _score_table(self.metrics)


class Run:
    """Opens a finished workdir. It needs neither the training data nor the cache.

    Methods take `data`: an event table as a DataFrame or a file, or a `Source` for any dataset.
    They ensemble the seeds unless `seed` picks one, and calibrate unless `raw`.
    """

    def __init__(self, folder: str | os.PathLike) -> None:
        self.workdir = locate(folder)
        saved = checkpoint.latest(self.workdir)
        if not saved or not saved.finished:
            raise UserError(
                f"{self.workdir} holds no finished run. Give the --workdir of `train`, and if that "
                "was interrupted, run it again."
            )
        if saved.config.leak:
            raise UserError(leaks.warning(saved.config.leak))
        self.checkpoint, self.config, self.labels = saved, saved.config, saved.labels
        self._engine = Engine(saved)

    @property
    def files(self) -> list[Path]:
        """The local files that training left beside the checkpoint."""
        names = () if in_bucket(self.workdir) else workdir.FILES
        return [path for name in names if (path := self.workdir / name).exists()]

    @functools.cached_property
    def metrics(self) -> dict[str, Any]:
        try:
            return json.loads((self.workdir / workdir.METRICS).read_text())
        except FileNotFoundError, ValueError:
            raise UserError(
                f"{self.workdir} has no readable {workdir.METRICS}. Run the same `train` again, "
                "which scores the run without training it."
            ) from None

    @property
    def scores(self) -> pd.DataFrame:
        """Each test metric's mean and std over seeds, beside the ensemble and the references."""
        return _score_table(self.metrics)

    def read(self, data: Data, patient_ids: str | Sequence[str] = ()) -> Patients:
        """The patients, or only these, ready to be asked about any number of times."""
        patients = Patients.encode(self._records(data), self.checkpoint)
        wanted = [str(name) for name in np.atleast_1d(np.array(patient_ids, object))]
        if not wanted:
            return patients
        places = pd.Index(patients.visits.patient_ids).get_indexer(wanted)
        if places.min() < 0:
            raise UserError(f"The input has no patient {wanted[places.argmin()]!r}.")
        return patients.select(np.unique(places))

    def predict(self, data: Data | Patients, **options: Any) -> pd.DataFrame:
        """All of `stream` as one table. `attrs["unknown_codes"]` lists what the run ignored."""
        patients = self._patients(data)
        first, *others = self.stream(patients, **options)
        table = pd.concat([first, *others], ignore_index=True) if others else first
        table.attrs["unknown_codes"] = patients.unknown_codes()
        table.attrs["unmapped_drugs"] = patients.coverage.unmapped_drugs
        return table

    def stream(
        self,
        data: Data | Patients,
        *,
        top_k: int = 10,
        seed: int | None = None,
        raw: bool = False,
        avoid: str | Sequence[str] = (),
        max_severity: str = "",
    ) -> Iterator[pd.DataFrame]:
        """Each patient's best labels, and any other recommended ones, some patients at a time.

        Args:
            avoid: Drug names or ATC codes to leave out.
            max_severity: The worst interaction to allow: `none`, `minor`, `moderate` or `major`.
        """
        limits = Limits((avoid,) if isinstance(avoid, str) else tuple(avoid), max_severity)
        predictor = Predictor(self.checkpoint, self._engine, seed, raw)
        return predictor.tables(self._patients(data), top_k, limits)

    def explain(
        self, data: Data | Patients, *, seed: int | None = None, raw: bool = False, **options: Any
    ) -> list[Explanation]:
        """What drove each prediction of each patient. It takes the options of `stream`."""
        patients = self._patients(data)
        if len(patients) > MAX_EXPLAINED_PATIENTS:
            raise UserError(
                f"Explaining is limited to {MAX_EXPLAINED_PATIENTS:,} patients at a time, and the "
                f"input has {len(patients):,}. Choose some with --patients."
            )
        predictor, explanations = Predictor(self.checkpoint, self._engine, seed, raw), []
        for place, patient_id in enumerate(patients.visits.patient_ids.tolist()):
            patient = patients.select(np.array([place]))
            predictions = self.predict(patient, seed=seed, raw=raw, **options)
            causes = occlusion.explain(predictor, patient.visits, [*predictions["code"].dropna()])
            predictions["because"] = [occlusion.reasons(causes, c) for c in predictions["code"]]
            html = page.render(predictor, patient, predictions, causes)
            explanations.append(Explanation(patient_id, predictions, causes, html))
        return explanations

    def evaluate(self, data: Data, *, keep_seen: bool = False) -> Evaluation:
        """Scores the patients of another dataset who pass the cohort's filters.

        Args:
            keep_seen: Also those with the ids of a visit that training or validation saw.
        """
        task, source = self.config.spec.task, self._source(data)
        config = self.config.cohort
        if source.dataset != self.config.source.dataset:
            preset = task.cohort_config(source.dataset)
            config = dataclasses.replace(
                config, **{f: getattr(preset, f) for f in _DATASET_FILTERS}
            )
        cohort = build_cohort(self._records(data), config, self.checkpoint.lexicon)
        seen = np.zeros(len(cohort.split), bool) if keep_seen else self._seen(cohort.visits)
        examples = task.examples(cohort).of_patients(~seen)
        if not examples.scored.any():
            raise UserError(f"No target in {source.dataset} has any of this run's labels.")
        scores = self._engine.scores(examples, range(len(self.config.seeds)))
        metrics = results.describe(self.checkpoint, source, cohort, {"test": examples})
        metrics |= {"trained_on": self.config.source.dataset, "seen_left_out": int(seen.sum())}
        return Evaluation(metrics | results.assess(self.checkpoint, examples, scores), cohort)

    def _seen(self, visits: Visits) -> Bool[np.ndarray, " patients"]:
        ids = pd.MultiIndex.from_arrays([visits.patient_ids[visits.patient], visits.visit_ids])
        seen = visits.patient_sums(ids.isin(workdir.seen_visits(self.workdir))) > 0
        if seen.all():
            raise UserError(
                "The run was trained or validated on all of these patients, going by their ids. "
                "If the ids only coincide, pass --keep_seen."
            )
        return seen

    def _patients(self, data: Data | Patients) -> Patients:
        if not isinstance(data, Patients):
            return self.read(data)
        if data.run is not self.checkpoint:
            raise UserError("Another run read these patients. Read them with this one.")
        return data

    def _source(self, data: Data) -> Source:
        """Drugs are mapped as in training, unless `data` brings its own table."""
        source, original = as_source(data), self.config.source.drug_map
        if source.drug_map or not original:
            return source
        copy = workdir.drug_map_copy(self.workdir, self.config)
        path = Path(original) if in_bucket(copy) or not copy.exists() else copy
        if not path.is_file():
            raise UserError(
                f"The run was trained with the drug map {original}, which is gone. "
                "Put it back, or give --drug_map."
            )
        return dataclasses.replace(source, drug_map=str(path))

    def _records(self, data: Data) -> Records:
        source = self._source(data)
        if isinstance(data, pd.DataFrame):
            return readers.from_dataframe(data, source.drug_map)
        return readers.read(source)


def as_source(data: Data) -> Source:
    """A path names an event table, and any other text a dataset in its default folder."""
    if isinstance(data, Source):
        return data
    if isinstance(data, pd.DataFrame):
        return Source("table")
    return Source(str(data)) if data in readers.DATASETS else Source("table", os.fspath(data))


def _score_table(metrics: dict[str, Any]) -> pd.DataFrame:
    own = pd.DataFrame(metrics["test"]).T[["mean", "std"]].astype(float)
    return own.assign(ensemble=metrics["ensemble"], **metrics["reference"])
