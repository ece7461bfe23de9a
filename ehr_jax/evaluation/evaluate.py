"""The third step of a run: the metrics of a trained model on some patients."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from ehr_jax.evaluation.subgroups import LabelGroup, label_groups
from ehr_jax.metrics import weighted
from ehr_jax.metrics.calibration import BestLabels
from ehr_jax.metrics.weighted import Metric
from ehr_jax.task import Examples, Prediction
from ehr_jax.training.scoring import Chunk, Scorer, SeedScores
from ehr_jax.training.states import TrainedModel
from ehr_jax.training.validation import with_ensemble


class Scored(NamedTuple):
    """One predictor's metrics, and its recall of each group of labels."""

    metrics: Mapping[str, Metric]
    recalls: Mapping[LabelGroup, Metric]


class Assessment(NamedTuple):
    """Every metric, with terms for each example, so that it can be resampled and split.

    Attributes:
        ensemble: The metrics of the seeds' mean scores.
        targets: The task's metrics of the true sets.
        best_labels: The ensemble's `raw` and `calibrated` ones, for the scored examples.
    """

    seeds: list[Scored]
    ensemble: Scored
    references: dict[str, Scored]
    targets: dict[str, Metric]
    best_labels: dict[str, BestLabels]


def evaluate(
    trained: TrainedModel,
    scorer: Scorer,
    chunks: Iterable[Chunk],
    keep: Callable[[Examples, Sequence[Prediction]], None] = lambda examples, seeds: None,
) -> Assessment:
    """Scores each seed, their ensemble and the references. It holds one chunk's scores at a time.

    Args:
        keep: Is given each chunk's examples and each seed's prediction for them.
    """
    members = scorer.load(trained.params)
    return _joined([_assess(trained, own.examples, scorer(members, own), keep) for own in chunks])


def _assess(
    trained: TrainedModel,
    examples: Examples,
    scores: SeedScores,
    keep: Callable[[Examples, Sequence[Prediction]], None],
) -> Assessment:
    task, groups = trained.task, label_groups(examples, trained.frequency)

    def scored(prediction: Prediction) -> Scored:
        found = task.recalled(prediction)
        recalls = {
            group: weighted.pooled((found & true).sum(axis=1), true.sum(axis=1))
            for group, true in groups.items()
        }
        return Scored(task.metrics(examples, prediction, trained.frequency), recalls)

    fitted = zip([*trained.seeds, trained.ensemble], with_ensemble(scores), strict=False)
    predictions = [task.decode(own.decoder, own_scores) for own, own_scores in fitted]
    keep(examples, predictions[: len(scores)])
    references = {
        name: own if isinstance(own, Prediction) else task.decode(trained.references[name], own)
        for name, own in task.references(trained.frequency, examples).items()
    }
    models = [scored(prediction) for prediction in predictions]
    truth, raw = examples.truth[examples.scored], predictions[-1].scores[examples.scored]
    return Assessment(
        seeds=models[: len(scores)],
        ensemble=models[-1],
        references={name: scored(prediction) for name, prediction in references.items()},
        targets=task.target_metrics(examples),
        best_labels={
            "raw": BestLabels.of(truth, raw),
            "calibrated": BestLabels.of(truth, trained.ensemble.calibration(raw)),
        },
    )


def _joined(chunks: Sequence[Any]) -> Any:
    """One assessment, or one part of it, from each chunk's. `jax.tree` would sort the names."""
    match first := chunks[0]:
        case Metric():
            return weighted.concatenate(chunks)
        case BestLabels():
            return BestLabels.concatenate(chunks)
        case Mapping():
            return {name: _joined([own[name] for own in chunks]) for name in first}
    parts = [_joined(own) for own in zip(*chunks, strict=True)]
    return parts if isinstance(first, list) else type(first)(*parts)
