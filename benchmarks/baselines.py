"""Races our baselines against PyHealth 2.1's, in training throughput or in validation score.

Example:
    python -m benchmarks.baselines --peer_python=PYHEALTH_VENV/bin/python
    python -m benchmarks.baselines --peer_python=PYHEALTH_VENV/bin/python --mode=scores

PyHealth needs its own environment, with Python 3.12 or later: `pip install pyhealth==2.1.0`.
"""

import json
import statistics
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from absl import flags

from benchmarks.figures import headline
from benchmarks.pace import measure_pace, probabilities
from benchmarks.processes import run_process
from benchmarks.random_patients import PATIENTS, random_examples
from ehr_jax.cohort.split import TRAIN, VALIDATION
from ehr_jax.config.run import RunConfig
from ehr_jax.errors import unknown_name
from ehr_jax.readers.records import Source
from ehr_jax.task import Examples
from ehr_jax.terminology.interactions import load_interactions
from ehr_jax.terminology.structures import label_structures
from ehr_jax.training.fit import fit
from ehr_jax.training.prepare import prepare
from experiments.ui import cli

TASKS = {
    **dict.fromkeys(["retain", "transformer", "stagenet"], "diagnosis"),
    **dict.fromkeys(["gamenet", "micron", "safedrug", "molerec"], "medication"),
}
SCORED_MODELS = ("retain", "transformer")
PEER_FEATURES = {"diagnosis": "conditions", "procedure": "procedures", "medication": "medications"}
THROUGHPUT_HEADER = """\
| Model | Task | Width | Examples a step | ehr-jax, examples/s | PyHealth, examples/s | Ratio |
|---|---|--:|--:|--:|--:|--:|"""
THROUGHPUT_NOTES = """\
Both sides train on the same {patients:,} patients with random codes, batching included and
compilation excluded. PyHealth runs its whole models, given our interactions and molecules in
place of its downloads, with samples in memory, fused Adam, and the better of one thread and all.
It encodes a history again for each visit that it recommends for, where we encode it once."""
SCORES_HEADER = """\
| Model | Library | Learning rate | Best epoch | Validation R@10, % |
|---|---|--:|--:|--:|"""
SCORES_NOTES = """\
Both sides have the same patients, width and examples a step, one seed, and keep their best epoch.
PyHealth has twice our patience."""


def define_flags(flag_values: flags.FlagValues) -> None:
    cli.define_source_flags(flag_values, "diabetes130")
    flags.DEFINE_string("peer_python", None, "A Python with PyHealth.", flag_values, required=True)
    flags.DEFINE_enum(
        "mode", "throughput", [*MODES], "Only `scores` reads the dataset.", flag_values=flag_values
    )
    flags.DEFINE_list("models", [], "All that the mode has, if empty.", flag_values)
    flags.DEFINE_integer("patients", PATIENTS, "For throughput.", 10, flag_values=flag_values)
    flags.DEFINE_float("seconds", 3.0, "Of timed steps, at least.", 0.01, flag_values=flag_values)
    flags.DEFINE_multi_float("rate", [0.001, 0.004], "For PyHealth.", 0, flag_values=flag_values)
    flags.DEFINE_integer("epochs", 100, "For scores, at most.", 1, flag_values=flag_values)


def race_throughput(flag_values: flags.FlagValues, folder: Path) -> None:
    interactions, patients, seconds = load_interactions(), flag_values.patients, flag_values.seconds
    examples: dict[str, Examples] = {}
    paces, jobs = [], []
    for name in chosen_models(flag_values, tuple(TASKS)):
        task = TASKS[name]
        config = RunConfig.create(name, Source("mimic3"), task=task)
        if task not in examples:
            examples[task] = random_examples(config.spec.task, patients)
            write_data(folder / f"{task}.json", config, training=examples[task])
        priors = config.spec.priors(examples[task], interactions, config.model)
        paces.append(pace := measure_pace(config, priors, examples[task], seconds))
        job = peer_job(config, pace.examples / pace.steps, config.training.learning_rate)
        jobs.append(job | {"data": f"{task}.json", "seconds": seconds})

    print(THROUGHPUT_HEADER)
    ratios = []
    for job, pace, theirs in zip(jobs, paces, ask_peer(flag_values, folder, jobs), strict=True):
        name, ours = job["model"], pace.examples / pace.epoch_s
        ratios.append(ours / theirs)
        print(
            f"| `{name}` | {TASKS[name]} | {job['settings']['width']} | {job['batch_size']} "
            f"| {ours:,.0f} | {theirs:,.0f} | {ratios[-1]:.1f}x |"
        )
    headline(f"in geometric mean, {statistics.geometric_mean(ratios):.1f}x PyHealth's rate")
    print(THROUGHPUT_NOTES.format(patients=patients))


def race_scores(flag_values: flags.FlagValues, folder: Path) -> None:
    print(SCORES_HEADER)
    for name in chosen_models(flag_values, SCORED_MODELS):
        compare_scores(name, flag_values, folder)
    print(f"\n{SCORES_NOTES}")


def compare_scores(name: str, flag_values: flags.FlagValues, folder: Path) -> None:
    settings = {"epochs": flag_values.epochs}
    config = RunConfig.create(name, cli.source(flag_values), task=TASKS[name], settings=settings)
    prepared = prepare(config)
    training, validation = (prepared.parts[part] for part in (TRAIN, VALIDATION))

    def show(library: str, rate: float, epoch: int, scores: np.ndarray) -> None:
        recall = prepared.task.selection(config.training.decoding, validation, scores).value
        print(f"| `{name}` | {library} | {rate:g} | {epoch} | {100 * recall:.2f} |", flush=True)

    (trained,) = fit(prepared)
    history, scores = (
        trained.history,
        probabilities(config, prepared.priors, trained.params, validation),
    )
    show("ehr-jax", config.training.learning_rate, history.best_epochs[0], scores)

    training = training.where(training.scored)
    write_data(folder / "split.json", config, training=training, validation=validation)
    for rate in flag_values.rate:
        job = peer_job(config, len(training) / history.steps[0], rate)
        job |= {"data": "split.json", "scores": "scores.npy", "epochs": flag_values.epochs}
        [epoch] = ask_peer(flag_values, folder, [job | {"patience": 2 * config.training.patience}])
        show("PyHealth", rate, epoch, np.load(folder / job["scores"]))


def chosen_models(flag_values: flags.FlagValues, known: tuple[str, ...]) -> list[str]:
    if unknown := [name for name in flag_values.models if name not in known]:
        raise unknown_name("model", unknown[0], known)
    return flag_values.models or list(known)


def peer_job(config: RunConfig, examples_a_step: float, rate: float) -> dict[str, Any]:
    return {
        "model": config.spec.name,
        "settings": vars(config.model),
        "batch_size": round(examples_a_step),
        "rate": rate,
    }


def write_data(path: Path, config: RunConfig, **parts: Examples) -> None:
    """Examples as PyHealth's samples, with what its drug models would otherwise download."""
    recommends, labels = config.spec.task.name == "medication", parts["training"].labels
    # Neither side's drug models read earlier drugs as a feature.
    kinds = [k for k in parts["training"].inputs.kinds if not (recommends and k == "medication")]
    label_key = "drugs" if recommends else "next_conditions"
    data = {"features": [PEER_FEATURES[k] for k in kinds], "label_key": label_key, "labels": labels}
    data |= {name: samples(examples, kinds, label_key) for name, examples in parts.items()}
    if recommends:
        data["interactions"] = load_interactions().matrix(labels).tolist()
        data["smiles"] = label_structures(labels, most=1)
    path.write_text(json.dumps(data))


def samples(examples: Examples, kinds: list[str], label_key: str) -> list[dict[str, list]]:
    def named(matrix: Any, vocabulary: tuple[str, ...]) -> list[list[str]]:
        sets = np.split(matrix.indices, matrix.indptr[1:-1])
        return [[vocabulary[code] for code in codes] for codes in sets]

    inputs, rows = examples.inputs, examples.rows
    visits = {PEER_FEATURES[k]: named(inputs.codes[k], inputs.vocabularies[k]) for k in kinds}
    starts, targets = rows - inputs.position[rows], named(examples.targets, examples.labels)
    return [
        {name: sets[start : row + 1] for name, sets in visits.items()} | {label_key: target}
        for start, row, target in zip(starts, rows, targets, strict=True)
    ]


def ask_peer(flag_values: flags.FlagValues, folder: Path, jobs: list[dict[str, Any]]) -> list:
    (folder / "jobs.json").write_text(json.dumps(jobs))
    script = Path(__file__).with_name("baselines_pyhealth.py")
    # Its drug models overwrite a matrix under the home folder, which the user's own runs read.
    command = [flag_values.peer_python, str(script), str(folder)]
    return json.loads(run_process("PyHealth", command, HOME=str(folder))[2].splitlines()[-1])


MODES = {"throughput": race_throughput, "scores": race_scores}


def main(flag_values: flags.FlagValues) -> None:
    with tempfile.TemporaryDirectory() as folder:
        MODES[flag_values.mode](flag_values, Path(folder))


if __name__ == "__main__":
    cli.execute(define_flags, main, __doc__)
