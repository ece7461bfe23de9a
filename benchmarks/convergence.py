"""Times SHGT to a fixed validation R@10, beside a full-batch PyTorch twin with fused attention.

python -m benchmarks.convergence
"""

import time

import jax
from absl import flags

from benchmarks import twins
from benchmarks.figures import headline
from benchmarks.hospitals import MIMIC4_PATIENTS, define_folder_flag, hospital
from benchmarks.random_patients import PATIENTS
from benchmarks.shgt_twin import SHGTTwin
from ehr_jax.cohort.split import TRAIN
from ehr_jax.config.run import RunConfig
from ehr_jax.errors import UserError
from ehr_jax.readers.records import Source
from ehr_jax.training.prepare import Prepared, prepare
from ehr_jax.training.trainer import Trainer
from ehr_jax.training.validation import Validation
from experiments.ui import cli


def define_flags(flag_values: flags.FlagValues) -> None:
    define_folder_flag(flag_values)
    flags.DEFINE_integer("patients", PATIENTS, "In the cohort.", 100, flag_values=flag_values)
    flags.DEFINE_float("recall", 0.35, "The R@10 to reach.", 0, 1, flag_values=flag_values)
    flags.DEFINE_float("limit", 7, "The twin's time, over ours.", 1, flag_values=flag_values)


def ours(prepared: Prepared, recall: float) -> float:
    """Default training, with its compilation and each epoch's validation on the clock."""
    start = time.perf_counter()
    trainer = Trainer(prepared.config, prepared.priors, prepared.parts[TRAIN])
    for state in trainer.epochs(trainer.start(), Validation(prepared)):
        seconds, score = time.perf_counter() - start, state.history.validation[0][-1]
        print(f"ehr-jax  step {state.history.steps[-1]:3} {seconds:7.1f} s  R@10 {score:.3f}")
        if score >= recall:
            return seconds
    raise UserError(f"Training stopped short of an R@10 of {recall}.")


def theirs(prepared: Prepared, recall: float, limit_s: float) -> tuple[float, bool]:
    """From our starting parameters. It is validated after every step, off the clock."""
    config, priors, training = prepared.config, prepared.priors, prepared.parts[TRAIN]
    twin = SHGTTwin(config, Trainer(config, priors, training).start().best_params, priors, training)
    steps, seconds, score, validate = 0, 0.0, 0.0, Validation(prepared)
    while score < recall and seconds < limit_s:
        start = time.perf_counter()
        twin.step()
        steps, seconds = steps + 1, seconds + time.perf_counter() - start
        [score] = validate(twins.arrays(twin.p), {})
        print(f"PyTorch  step {steps:3} {seconds:7.1f} s  R@10 {score:.3f}")
    return seconds, score >= recall


def main(flag_values: flags.FlagValues) -> None:
    jax.config.update("jax_enable_compilation_cache", False)
    data, recall = hospital(flag_values.hospitals, MIMIC4_PATIENTS // 10), flag_values.recall
    settings = {"max_patients": flag_values.patients, "layers": 2, "alpha": 0.3}  # MIMIC-III's.
    config = RunConfig.create("shgt", Source("synthetic", str(data)), settings=settings)
    prepared = prepare(config)
    codes, visits = (len(prepared.priors[by]["sizes"]) for by in ("by_code", "by_visit"))
    print(f"{codes:,} codes and {visits:,} hyperedges; both sides use {config.model.dtype}.")
    ours_s = ours(prepared, recall)
    theirs_s, reached = theirs(prepared, recall, flag_values.limit * ours_s)
    headline(
        f"SHGT reaches an R@10 of {recall} in {ours_s:.0f} s, "
        f"{'' if reached else 'over '}{theirs_s / ours_s:.1f}x sooner than full-batch PyTorch"
    )


if __name__ == "__main__":
    cli.execute(define_flags, main, __doc__)
