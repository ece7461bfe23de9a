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
from ehr_jax.evaluation import summary
from ehr_jax.evaluation.evaluate import evaluate
from ehr_jax.prediction.patients import NewPatients
from ehr_jax.prediction.predictor import Predictor
from ehr_jax.readers.records import Records, Source
from ehr_jax.storage import workdir
from ehr_jax.storage.files import in_bucket, locate
from ehr_jax.training import states
from ehr_jax.training.scoring import Scorer, new_chunks
lazy from ehr_jax.prediction.explanation import Explanation, explain

type Data = pd.DataFrame | Source | str | os.PathLike
MAX_EXPLAINED_PATIENTS = 1000
# The filters that suit a dataset, not a model, and so follow the dataset being scored.
_DATASET_FILTERS = ("all_kinds", "after_year", "max_patients")


class Evaluation(NamedTuple):
    """A run's scores on another dataset. `metrics` is laid out like its `metrics.json`."""

    metrics: dict[str, Any]
    cohort: Cohort

    @property
    def scores(self) -> pd.DataFrame:
        """The metrics as a table, like `Run.scores`."""
        return _score_table(self.metrics)


class Run:
    """A finished workdir, opened. It needs neither the training data nor the cache.

    Methods take `data`: an event table as a DataFrame or a file, or a `Source` for any dataset.
    They ensemble the seeds unless `seed` picks one, and calibrate unless `raw`.

    Attributes:
        checkpoint: The `TrainedModel`, with its `params` and `priors`.

    Example:
        >>> import pandas as pd
        >>> import ehr_jax
        >>> run = ehr_jax.train("repeat", "synthetic", task="diagnosis")
        >>> visit = {"patient_id": "ada", "visit_id": "1", "kind": "diagnosis", "system": "icd9"}
        >>> events = pd.DataFrame(visit | {"code": ["428.0"]})
        >>> run.predict(events, top_k=1)[["patient_id", "code", "recurring"]]
          patient_id       code  recurring
        0        ada  icd9:4280       True
        >>> (ada,) = run.explain(events, top_k=1)
        >>> list(ada.causes["cause"])
        ['', 'icd9:4280']
        >>> run.evaluate("synthetic").scores.equals(run.scores)
        True
    """

    def __init__(self, folder: str | os.PathLike) -> None:
        self.workdir = locate(folder)
        saved = states.restore(self.workdir)
        if not isinstance(saved, states.TrainedModel):
            raise UserError(
                f"{self.workdir} holds no finished run. Give the --workdir of `train`, and if that "
                "was interrupted, run it again."
            )
        if saved.config.leak:
            raise UserError(leaks.warning(saved.config.leak))
        self.checkpoint, self.config, self.labels = saved, saved.config, saved.labels
        module = self.config.module(saved.lexicon.vocabularies)
        self._scorer = Scorer(module, saved.priors, local=True)
        self._predictor = functools.cache(functools.partial(Predictor, saved, self._scorer))

    @property
    def files(self) -> list[Path]:
        """The local files that training left beside the checkpoint."""
        names = () if in_bucket(self.workdir) else workdir.FILES
        return [path for name in names if (path := self.workdir / name).exists()]

    @functools.cached_property
    def metrics(self) -> dict[str, Any]:
        """The content of `metrics.json`."""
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

    def read(
        self, data: Data, patient_ids: str | Sequence[str] = (), *, visit: str = ""
    ) -> NewPatients:
        """The patients, or only these, ready to be asked about any number of times."""
        patients = NewPatients.encode(self._records(data), self.checkpoint, visit)
        wanted = [str(name) for name in np.atleast_1d(np.array(patient_ids, object))]
        if not wanted:
            return patients
        places = pd.Index(patients.record.patient_ids).get_indexer(wanted)
        if places.min() < 0:
            raise UserError(f"The input has no patient {wanted[places.argmin()]!r}.")
        return patients.select(np.unique(places))

    def predict(self, data: Data | NewPatients, *, visit: str = "", **options: Any) -> pd.DataFrame:
        """All of `stream` as one table. `attrs["unknown_codes"]` lists what the run ignored."""
        patients = self._patients(data, visit)
        first, *others = self.stream(patients, **options)
        table = pd.concat([first, *others], ignore_index=True) if others else first
        table.attrs["unknown_codes"] = patients.unknown_codes()
        table.attrs["unmapped_drugs"] = patients.coverage.unmapped_drugs
        return table

    def stream(
        self,
        data: Data | NewPatients,
        *,
        visit: str = "",
        top_k: int = 10,
        seed: int | None = None,
        raw: bool = False,
        **options: Any,
    ) -> Iterator[pd.DataFrame]:
        """Each patient's best labels, and any other recommended ones, some patients at a time.

        Args:
            visit: For drugs, answer for each patient's `last` visit as it is given, or for the
                `next`. By default it is the last if that has no drugs, and else the next.
            options: The task's own. For drugs, `avoid` takes names or ATC codes to leave out,
                `max_severity` the worst interaction to allow, `contraindications` a file of rules
                in place of ours, and `safety=False` turns the safety check off.
        """
        request = self.checkpoint.task.request(**options)
        return self._predictor(seed).tables(self._patients(data, visit), top_k, raw, request)

    def explain(
        self,
        data: Data | NewPatients,
        *,
        visit: str = "",
        seed: int | None = None,
        raw: bool = False,
        **options: Any,
    ) -> list[Explanation]:
        """What drove each prediction of each patient. It takes the options of `stream`."""
        patients = self._patients(data, visit)
        if len(patients) > MAX_EXPLAINED_PATIENTS:
            raise UserError(
                f"Explaining is limited to {MAX_EXPLAINED_PATIENTS:,} patients at a time, and the "
                f"input has {len(patients):,}. Choose some with --patients."
            )
        explanations = []
        for place in range(len(patients)):
            patient = patients.select(np.array([place]))
            predictions = self.predict(patient, seed=seed, raw=raw, **options)
            explanations.append(explain(self._predictor(seed), patient, predictions, raw))
        return explanations

    def evaluate(self, data: Data, *, keep_seen: bool = False) -> Evaluation:
        """Scores the patients of another dataset who pass the cohort's filters.

        Args:
            keep_seen: Also those with the ids of a visit that training or validation saw.
        """
        task, source = self.checkpoint.task, self._source(data)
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
        assessed = evaluate(self.checkpoint, self._scorer, new_chunks(self.config, examples))
        metrics = summary.describe(self.checkpoint, source, cohort, {"test": examples})
        metrics |= {"trained_on": self.config.source.dataset, "seen_left_out": int(seen.sum())}
        return Evaluation(metrics | summary.summarize(self.checkpoint, assessed), cohort)

    def _seen(self, visits: Visits) -> Bool[np.ndarray, " patients"]:
        ids = pd.MultiIndex.from_arrays([visits.patient_ids[visits.patient], visits.visit_ids])
        seen = visits.patient_sums(ids.isin(workdir.seen_visits(self.workdir))) > 0
        if seen.all():
            raise UserError(
                "The run was trained or validated on all of these patients, going by their ids. "
                "If the ids only coincide, pass --keep_seen."
            )
        return seen

    def _patients(self, data: Data | NewPatients, visit: str) -> NewPatients:
        if not isinstance(data, NewPatients):
            return self.read(data, visit=visit)
        if data.trained is not self.checkpoint:
            raise UserError("Another run read these patients. Read them with this one.")
        return data.at(visit)

    def _source(self, data: Data) -> Source:
        """Drugs are mapped as in training, unless `data` brings its own table."""
        source, original = as_source(data), self.config.source.drug_map
        if source.drug_map or not original:
            return source
        copy = workdir.drug_map_copy(self.workdir, original)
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
    """The source of some data. A dataset's name stands for it, and any other text for a table."""
    if isinstance(data, Source):
        return data
    if isinstance(data, pd.DataFrame):
        return Source("table")
    return Source(str(data)) if data in readers.DATASETS else Source("table", os.fspath(data))


def _score_table(metrics: dict[str, Any]) -> pd.DataFrame:
    own = pd.DataFrame(metrics["test"]).T[["mean", "std"]].astype(float)
    return own.assign(ensemble=metrics["ensemble"], **metrics["reference"])
