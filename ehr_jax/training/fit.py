"""The second step of a run: from prepared examples to a trained model."""

import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from ehr_jax.cohort.profile import Profile
from ehr_jax.cohort.split import TRAIN
from ehr_jax.training import devices
from ehr_jax.training.observer import Observer
from ehr_jax.training.prepare import Prepared
from ehr_jax.training.seeds import part
from ehr_jax.training.states import TrainedModel, TrainingState
from ehr_jax.training.trainer import Trainer
from ehr_jax.training.validation import Validation

# A save costs more than an epoch of a small cohort, so epochs are saved at most this often.
CHECKPOINT_INTERVAL_S = 10.0


def fit(
    prepared: Prepared,
    points: Sequence[Mapping[str, float]] = ({},),
    *,
    saved: TrainingState | None = None,
    workdir: Path | None = None,
    observer: Observer | None = None,
) -> list[TrainedModel]:
    """Trains until early stopping, and fits decoding and calibration. It sees no test target.

    Args:
        points: Values of the config's `hyperparameters`. A model is returned for each.
        saved: A checkpoint's state to go on from.
        workdir: Where to save the state now and then, if anywhere.
    """
    config, training, observer = prepared.config, prepared.parts[TRAIN], observer or Observer()
    trainer = Trainer(config, prepared.priors, training, points, expect=observer.expects)
    validation = Validation(prepared)
    state = trainer.resume(saved) if saved else trainer.start()
    epochs = trainer.epochs(state, validation)
    last_save = time.monotonic()
    for state in epochs:
        due = devices.agreed(time.monotonic() - last_save >= CHECKPOINT_INTERVAL_S)
        if workdir and due and state.groups:
            state.save(workdir)
            observer.saved(state.history)
            last_save = time.monotonic()
        observer.epoch_done(state.history)

    members, history = (state.best_params, trainer.members.hyperparameters), state.history
    del state  # The optimiser's memory is free for scoring.
    seeds, frequency, models = len(config.seeds), training.frequency, []
    profile = Profile.of(training.inputs)
    references = validation.reference_decoders(frequency)
    for start, point in zip(range(0, len(history.loss), seeds), points, strict=True):
        own, group = config.with_settings(point), range(start, start + seeds)
        params, hyperparameters = part(members, group)
        offsets = own.module(prepared.cohort.visits.vocabularies).ranking_offsets(prepared.priors)
        fitted = validation.postprocessors(params, hyperparameters, offsets)
        models.append(
            TrainedModel(
                config=own,
                task=prepared.task,
                lexicon=prepared.cohort.lexicon,
                priors=prepared.priors,
                params=params,
                history=history.of_members(group).with_time(compile_s=prepared.scorer.compile_s),
                frequency=frequency,
                profile=profile,
                seeds=fitted[:seeds],
                ensemble=fitted[-1],
                references=references,
            )
        )
    return models
