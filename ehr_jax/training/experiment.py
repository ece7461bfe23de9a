"""One run from raw files to results: load, split, train or resume, then score the test set."""

import dataclasses
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import PyTree

from ehr_jax.cohort import leaks
from ehr_jax.cohort.build import Cohort, build_cohort
from ehr_jax.cohort.cache import load_cohort
from ehr_jax.cohort.naming import Lexicon
from ehr_jax.cohort.split import TEST, TRAIN, VALIDATION
from ehr_jax.config.run import RunConfig
from ehr_jax.errors import UserError
from ehr_jax.evaluation import results
from ehr_jax.evaluation.aggregates import aggregate
from ehr_jax.readers.records import SPLITS, Records
from ehr_jax.storage import checkpoint, workdir
from ehr_jax.storage.checkpoint import Checkpoint
from ehr_jax.storage.files import write_json
from ehr_jax.task import Examples, LabelSets, Scores
from ehr_jax.terminology.interactions import Interactions, load_interactions
from ehr_jax.training import devices, hosts
from ehr_jax.training.decisions import Decision, Decisions
from ehr_jax.training.history import History
from ehr_jax.training.scoring import Scorer, build_model
from ehr_jax.training.steps import Knobs
from ehr_jax.training.trainer import Trainer

# A save costs more than an epoch of a small cohort, so epochs are saved at most this often.
CHECKPOINT_INTERVAL_S = 10.0


class Observer:
    """Hears how a run goes. This one ignores it all."""

    def started(self, config: RunConfig, folder: Path) -> None:
        pass

    def prepared(self, cohort: Cohort, parts: Sequence[Examples], ddi: Interactions) -> None:
        pass

    def resumed(self, history: History) -> None:
        pass

    def expects(self, epoch_s: float) -> None:
        pass

    def epoch_done(self, history: History) -> None:
        pass

    def saved(self, history: History) -> None:
        pass


def run(
    config: RunConfig,
    folder: Path,
    observer: Observer | None = None,
    records: Records | None = None,
) -> dict[str, Any]:
    """Trains, or resumes, in `folder`, and returns what it writes to `metrics.json`.

    `records` stands in for the config's files.
    """
    observer = observer or Observer()
    observer.started(config, folder)
    with hosts.together():
        workdir.check(folder, config)  # Before the long read.
        experiment = Experiment(config, *load_data(config, records))
    data = experiment.cohort, experiment.interactions
    observer.prepared(experiment.cohort, experiment.parts, experiment.interactions)
    with workdir.claim(folder, config, fingerprints(config, *data)):
        saved = checkpoint.latest(folder)
        if saved:
            observer.resumed(saved.history)
        trained = saved if saved and saved.finished else experiment.fit(folder, saved, observer)
        return experiment.report(folder, trained)


def load_data(config: RunConfig, records: Records | None = None) -> tuple[Cohort, Interactions]:
    """The interactions are read first, so that a mistake in them shows before the long read."""
    interactions = load_interactions(Path(config.ddi_file) if config.ddi_file else None)
    if records:
        return build_cohort(records, config.cohort), interactions
    return load_cohort(config.source, config.cohort), interactions


def fingerprints(config: RunConfig, cohort: Cohort, interactions: Interactions) -> dict[str, str]:
    """Of all the data that decides a run, whatever files it came from."""
    files = {
        f"{name}_sha256": results.sha256(path)
        for name, path in config.settings.items()
        if name.endswith("_file") and path
    }
    return {"cohort": cohort.fingerprint(), "ddi_source": interactions.source, **files}


class Experiment:
    """A cohort's examples, split, with the priors of the training part."""

    def __init__(self, config: RunConfig, cohort: Cohort, interactions: Interactions) -> None:
        cohort = leaks.ordered_by_id(cohort) if config.leak == leaks.ID_ORDER else cohort
        self.config, self.cohort, self.interactions = config, cohort, interactions
        examples = config.spec.task.examples(cohort)
        self.parts = [examples.of_patients(cohort.split == part) for part in range(len(SPLITS))]
        for name, part in zip(SPLITS, self.parts, strict=True):
            if not part.scored.any():
                raise UserError(
                    f"None of the {len(part.inputs.lengths)} {name} patients has a target with a "
                    "known label. Try another --split_seed, or loosen the cohort's filters."
                )
        self.priors = config.spec.priors(self._evidence(examples), interactions, config.model)
        held_out = cohort.split != TRAIN
        self._held_out_split = cohort.split[held_out]
        self._scorer = Scorer(config, self.priors, examples.of_patients(held_out))

    def _evidence(self, examples: Examples) -> Examples:
        """What priors are made from. Training patients come first, so they keep their rows."""
        if not (self.config.training.transductive or self.config.leak == leaks.ALL_PRIORS):
            return self.parts[TRAIN]
        everyone = examples.reordered(self.cohort.split.argsort(kind="stable"))
        if self.config.leak == leaks.ALL_PRIORS:
            return everyone
        return everyone.where(np.arange(len(self.parts[TRAIN])))

    def scores(self, params: PyTree, part: int, knobs: Knobs | None = None) -> np.ndarray:
        return self._scorer(params, self._held_out_split == part, knobs)

    def validate(self, params: PyTree, knobs: Knobs) -> np.ndarray:
        """Each member's selection metric; NaN if its scores are not finite."""
        task, validation = self.config.spec.task, self.parts[VALIDATION]

        def judge(scores: Scores) -> float:
            def choose() -> LabelSets:
                cut = Decision.cut(self.config.training.decoding, task, validation, scores)
                return cut.choose(scores).chosen

            finite = np.isfinite(scores).all()
            return task.selection_score(validation, scores, choose) if finite else np.nan

        return np.array([judge(scores) for scores in self.scores(params, VALIDATION, knobs)])

    def fit(self, folder: Path, saved: Checkpoint | None, observer: Observer) -> Checkpoint:
        config, validation = self.config, self.parts[VALIDATION]
        trainer = Trainer(config, self.priors, self.parts[TRAIN], expect=observer.expects)
        if saved:
            progress = trainer.resume(saved.state, saved.params, saved.history)
        else:
            progress = trainer.start()
        best = Checkpoint(
            config=config,
            lexicon=Lexicon(self.cohort.visits.vocabularies, self.cohort.kept_apart),
            priors=self.priors,
            params=progress.best_params,
            history=progress.history,
            frequency=self.parts[TRAIN].frequency,
            interactions=self.interactions,
        )
        last_save = time.monotonic()
        for _ in trainer.epochs(progress, self.validate):
            if devices.agreed(time.monotonic() - last_save >= CHECKPOINT_INTERVAL_S):
                checkpoint.save(folder, dataclasses.replace(best, state=progress.leaves()))
                observer.saved(progress.history)
                last_save = time.monotonic()
            observer.epoch_done(progress.history)

        scores = self.scores(best.params, VALIDATION)
        model = build_model(config, best.lexicon.vocabularies)
        decoding, rarity = config.training.decoding, model.ranking_offsets(self.priors)
        decisions = Decisions.fit(
            decoding, config.spec.task, validation, scores, self.parts[TRAIN], rarity
        )
        best.history.compile_s += self._scorer.compile_s
        best = dataclasses.replace(best, decisions=decisions)
        if devices.leads():  # If the checkpoints were deleted, these are an earlier training's.
            (folder / workdir.METRICS).unlink(missing_ok=True)
        checkpoint.save(folder, best)
        observer.saved(best.history)
        return best

    def report(self, folder: Path, trained: Checkpoint) -> dict[str, Any]:
        summary = workdir.scored(folder) or {}
        if devices.agreed(bool(summary)):
            return summary
        test = self.parts[TEST]
        judged = results.judge(trained, test, self.scores(trained.params, TEST))
        parts = dict(zip(SPLITS, self.parts, strict=True))
        summary = (
            results.describe(trained, self.config.source, self.cohort, parts)
            | results.summarize(trained, test, judged)
            | results.describe_training(trained, self.parts[TRAIN])
        )
        with hosts.together():
            if devices.leads():
                seeds = [seed.prediction for seed in judged.seeds]
                aggregates = aggregate(trained, self.cohort, test, judged)
                results.write_split(folder / workdir.SPLIT, self.cohort)
                results.write_predictions(folder / workdir.PREDICTIONS, self.config, test, seeds)
                write_json(folder / workdir.AGGREGATES, aggregates)
                write_json(folder / workdir.METRICS, summary)
        return summary
