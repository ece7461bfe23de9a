"""Every model's training time and memory at the papers' MIMIC-III size, as a Markdown table.

python -m benchmarks.costs
python -m benchmarks.costs --models=diagnosis.chet,medication.gamenet
"""

import json
import sys
import time

from absl import flags

from benchmarks.pace import measure_pace
from benchmarks.processes import run_process
from benchmarks.random_patients import PATIENTS, random_examples
from ehr_jax import registry
from ehr_jax.config.run import RunConfig
from ehr_jax.errors import UserError, unknown_name
from ehr_jax.readers.records import Source
from ehr_jax.terminology.interactions import load_interactions
from ehr_jax.training.trainer import Trainer
from experiments.ui import cli

HEADER = """\
| Task | Model | Setting up, s | Compiling, s | An epoch, s | Peak memory, GB |
|---|---|--:|--:|--:|--:|"""
NOTES = """
{patients:,} patients with random codes, the MIMIC-III presets, one seed, a process for each model.
Setting up makes the priors and the first parameters.
An epoch is worked out from {seconds:g} s or more of steps, without validation or pretraining.
A model that takes no steps has its whole fit there, marked *."""


def define_flags(flag_values: flags.FlagValues) -> None:
    flags.DEFINE_list("models", [], "Each as TASK.MODEL; all if empty.", flag_values)
    flags.DEFINE_integer("patients", PATIENTS, "To train on.", 10, flag_values=flag_values)
    flags.DEFINE_float("seconds", 2.0, "Of timed steps, at least.", 0.01, flag_values=flag_values)
    flags.DEFINE_bool("here", False, "Print the first model's times as JSON.", flag_values)


def main(flag_values: flags.FlagValues) -> None:
    known = [f"{task}.{name}" for task, name in registry.models()]
    models, patients, seconds = (
        flag_values.models or known,
        flag_values.patients,
        flag_values.seconds,
    )
    if unknown := [model for model in models if model not in known]:
        raise unknown_name("model", unknown[0], known)
    if flag_values.here:
        print(json.dumps(times(models[0], patients, seconds)))
        return
    print(HEADER)
    failures = []
    for model in models:
        try:
            print(row(model, patients, seconds), flush=True)
        except UserError as failure:  # The other rows take too long to throw away.
            failures.append(str(failure))
    print(NOTES.format(patients=patients, seconds=seconds))
    if failures:
        raise UserError("\n".join(failures))


def row(model: str, patients: int, seconds: float) -> str:
    options = f"--models={model}", f"--patients={patients}", f"--seconds={seconds}", "--here"
    _, peak_gb, output = run_process(model, [sys.executable, "-m", "benchmarks.costs", *options])
    taken, (task, name) = json.loads(output.splitlines()[-1]), model.split(".")
    if "fit_s" in taken:
        training = f"| {taken['fit_s']:.1f}*"
    else:
        training = f"{taken['compile_s']:.1f} | {taken['epoch_s']:.2f}"
    setting_up = taken["priors_s"] + taken.get("initialize_s", 0)
    return f"| {task} | `{name}` | {setting_up:.1f} | {training} | {peak_gb:.2f} |"


def times(model: str, patients: int, seconds: float) -> dict[str, float]:
    task, name = model.split(".")
    config = RunConfig.create(name, Source("mimic3"), task=task)
    examples, interactions = random_examples(config.spec.task, patients), load_interactions()
    start = time.perf_counter()
    priors = config.spec.priors(examples, interactions, config.model)
    taken = {"priors_s": time.perf_counter() - start}
    if config.spec.fit:
        return taken | {"fit_s": Trainer(config, priors, examples).start().history.train_s}
    return taken | measure_pace(config, priors, examples, seconds)._asdict()


if __name__ == "__main__":
    cli.execute(define_flags, main, __doc__)
