"""Trains the tiny runs that `tests/test_stored_runs.py` opens, with the code of a release.

Run it with a checkout of the release first on the path, and name a new folder to write:

    git worktree add ../release 6c4d7e1
    PYTHONPATH=../release python tests/stored/make.py tests/stored/0.2.0

The imports below are those of 0.2.0, so a later release needs them brought up to date. The folder
gets the two invented tables, and an archive for each run. An archive holds the run in `workdir/`,
and beside it what the release answered:

    answers.csv          each label's raw and calibrated probability for `patients.csv`
    scores.csv           the table `run.scores`
    metrics.json         the finished run's metrics
    predictions.parquet  its predictions for the test patients

The workdirs of `finished/` keep only their checkpoints, those of `whole/` keep every file but the
report, and those of `unfinished/` were interrupted.
"""

import argparse
import contextlib
import shutil
import tarfile
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
from experiments.tensorboard import LoggingObserver

import ehr_jax
from ehr_jax import experiment
from tests.invented import events, hospital

# A high rate and a short average take the parameters far from their start in a few epochs.
QUICK = {"epochs": 4, "learning_rate": 0.03, "batch_size": 48}
NARROW = QUICK | {"width": 8}
AVERAGED = NARROW | {"averaging": 0.5}
SHGT = AVERAGED | {"operands": "float32"}
MOLECULES = NARROW | {"molecules_per_label": 1, "dropout": 0.1}
SLOW = {"epochs": 30, "patience": 30, "learning_rate": 0.01}
TREES = {"trees": 10, "leaves": 6, "shrinkage": 0.3, "ridge": 3}
MODELS = {
    "diagnosis.adrl": AVERAGED | {"state_width": 6},
    "diagnosis.cgl": AVERAGED | {"patient_width": 4, "state_width": 6},
    "diagnosis.chet": AVERAGED | {"code_width": 6, "graph_width": 4, "epochs": 15, "dropout": 0.0},
    "diagnosis.frequency": {},
    "diagnosis.gbdt": TREES,
    "diagnosis.lr": {},
    "diagnosis.repeat": {},
    "diagnosis.retain": NARROW,
    "diagnosis.sherbet": AVERAGED | {"code_width": 6, "pretraining_epochs": 2},
    "diagnosis.shgt": SHGT,
    "diagnosis.shgt_plus": AVERAGED,
    "diagnosis.stagenet": QUICK | {"width": 4, "window": 3},
    "diagnosis.transformer": NARROW,
    "medication.causalmed": AVERAGED | {"dropout": 0.1},
    "medication.cognet": NARROW | {"feedforward": 8},
    "medication.csrec": NARROW,
    "medication.csrec_plus": AVERAGED,
    "medication.dmnc": NARROW | {"slots": 3},
    "medication.ecc": {"chains": 4},
    "medication.frequency": {},
    "medication.gamenet": NARROW,
    "medication.gbdt": TREES,
    "medication.leap": NARROW,
    "medication.lr": {},
    "medication.micron": NARROW,
    "medication.molerec": MOLECULES | SLOW | {"layers": 1, "target_ddi": 1.0},
    "medication.repeat": {},
    "medication.retain": NARROW,
    "medication.safedrug": MOLECULES,
}
# Departures from those that change which parameters or priors a run has, or what they mean.
# Insulins (A10A) have no structure, so the molecule models learn a vector for them.
VARIANTS = {
    "diagnosis.retain-diagnoses_only": {"diagnoses_only": True},
    "diagnosis.shgt-as_printed": {"variant": "as_printed", "batch_size": 0},
    "diagnosis.shgt-linear": {"variant": "linear", "hyperedges": 16},
    "diagnosis.shgt-no_structure": {"variant": "w/o-S"},
    "diagnosis.shgt-no_transformer": {"variant": "w/o-T"},
    "diagnosis.shgt-two_layers_two_seeds": {"layers": 2, "seeds": (0, 7)},
    "diagnosis.shgt_plus-diagnoses_only": {"diagnoses_only": True, "ancestors": False},
    "diagnosis.shgt_plus-no_copying": {"variant": "no_copying"},
    "diagnosis.shgt_plus-no_ranks_or_traits": {"ranks": False, "traits": False},
    "diagnosis.stagenet-diagnoses_only": {"variant": "intervals", "diagnoses_only": True},
    "diagnosis.transformer-diagnoses_only": {"variant": "positions", "diagnoses_only": True},
    "medication.csrec-GAT_GCN": {"variant": "GAT_GCN"},
    "medication.csrec-WO_C": {"variant": "WO_C"},
    "medication.csrec-WO_MM": {"variant": "WO_MM"},
    "medication.csrec-WO_S": {"variant": "WO_S"},
    "medication.csrec_plus-no_copying": {"variant": "no_copying"},
    "medication.csrec_plus-no_ranks_or_traits": {"ranks": False, "traits": False},
    "medication.molerec-no_structures": {"drug_classes": "A10A"},
    "medication.molerec-some_structures": {"drug_classes": "A10A,C07,C09"},
    "medication.safedrug-no_structures": {"drug_classes": "A10A"},
}
WHOLE = {"diagnosis.shgt": {}, "medication.csrec": {"seeds": (0, 7)}}
UNFINISHED = ("diagnosis.shgt", "medication.csrec")
INTERRUPTED_AFTER = 2
DAY_S = 86_400
# Metformin, atorvastatin and two insulins, each with the diagnosis that it tends to go with.
OTHER_DRUGS = {"A10BA02": "25000", "C10AA05": "2724", "A10AE04": "25000", "A10AB05": "5859"}


def with_ranks(table):
    """Ranks each visit's diagnoses and procedures in the order of their rows."""
    ranks = table.groupby(["visit_id", "kind"]).cumcount() + 1
    return table.assign(rank=ranks.where(table["kind"] != "medication").astype("Int64"))


def training_table():
    """The invented hospital, with other drugs, repeated orders, ranks, ages and sexes."""
    rng, table = np.random.default_rng(0), hospital(90)
    others = [
        table[table["code"] == diagnosis]
        .sample(frac=0.7, random_state=rng)
        .assign(kind="medication", code=drug, system="atc")
        for drug, diagnosis in OTHER_DRUGS.items()
    ]
    repeats = table[table["kind"] == "medication"].sample(frac=0.5, replace=True, random_state=rng)
    table = with_ranks(pd.concat([table, *others, repeats]).sample(frac=1, random_state=rng))
    patient, year = table["patient_id"].str[1:].astype(int), table["time"].str[:4].astype(int)
    table["age"] = rng.integers(35, 85, 90)[patient] + year - 2000
    table["sex"] = rng.choice(["F", "M"], 90)[patient]
    return table.sort_values(["patient_id", "time", "kind", "code"])


def new_patients():
    """Adults with hypertension and no contraindication, with drugs at each visit but the last.

    Patient b's previous visit has no antihypertensive, and patient c has a single visit.
    """
    table = events(
        ("a", "a1", "2010-02-01", ["4019", "42731", "p:3893", "C07AB02", "C07AB02", "A10AE04"]),
        ("a", "a2", "2010-09-20", ["2724", "4019", "25000", "C09AA03", "C07AB02", "C10AA05"]),
        ("a", "a3", "2012-01-05", ["42731", "4019", "2724", "p:9604"]),
        ("b", "b1", "2011-03-01", ["4019", "25000", "C09AA03", "C03CA01", "A10AB05"]),
        ("b", "b2", "2011-04-11", ["2724", "4019", "C10AA05"]),
        ("b", "b3", "2013-06-30", ["25000", "4019", "53081"]),
        ("c", "c1", "2012-07-07", ["2449", "4019", "2724"]),
        ("d", "d1", "2009-12-24", ["4019", "3051", "2724", "p:9671", "C09CA01", "C08DB01"]),
        ("d", "d2", "2010-01-15", ["4019", "27800"]),
    )
    born = table["patient_id"].map({"a": 1940, "b": 1949, "c": 1967, "d": 1929})
    sex = table["patient_id"].map({"a": "M", "b": "F", "c": "M", "d": "F"})
    return with_ranks(table).assign(age=table["time"].str[:4].astype(int) - born, sex=sex)


class Interrupter(LoggingObserver):
    """Stops a run after a saved epoch, with a day added to its clock.

    Training afresh gives the same predictions as resuming, so only that day tells the two apart.
    """

    def epoch_done(self, history):
        if history.epochs == INTERRUPTED_AFTER:
            raise KeyboardInterrupt
        history.train_s += DAY_S


def train(name, table, workdir, observer=None, *, seeds=(0,), variant="", **settings):
    """Trains the model that `name` starts with, under its settings in `MODELS` and these."""
    key = name.partition("-")[0]
    task, model = key.split(".")
    options = {"task": task, "seeds": seeds, "variant": variant, "observer": observer}
    return ehr_jax.train(model, table, workdir=workdir, settings=MODELS[key] | settings, **options)


def write_answers(run, patients, folder):
    """Writes what the release says of a finished run."""
    raw, calibrated = (
        run.predict(patients, top_k=len(run.labels), raw=raw).set_index(["patient_id", "code"])
        for raw in (True, False)
    )
    answers = pd.DataFrame({"raw": raw["probability"], "calibrated": calibrated["probability"]})
    answers.sort_index().to_csv(folder / "answers.csv", float_format="%.8g")
    run.scores.to_csv(folder / "scores.csv")
    for name in "metrics.json", "predictions.parquet":
        shutil.copy(run.workdir / name, folder)


@contextlib.contextmanager
def archive(path):
    """Gives an empty folder, and packs what is put there, without its owner's name."""
    nobody = {"uid": 0, "gid": 0, "uname": "", "gname": ""}
    with tempfile.TemporaryDirectory() as folder:
        yield Path(folder)
        for marker in Path(folder).rglob("commit_success.txt"):
            marker.write_text("")  # Orbax writes the checkpoint's path there, and never reads it.
        path.parent.mkdir(exist_ok=True)
        with tarfile.open(f"{path}.tar.xz", "x:xz") as packed:
            packed.add(folder, ".", filter=lambda member: member.replace(**nobody, deep=False))


def main(output):
    """Writes the tables and every archive to the new folder `output`."""
    print(f"Training with {ehr_jax.__file__}")
    output.mkdir()
    training_table().to_csv(output / "training.csv.xz", index=False)
    new_patients().to_csv(output / "patients.csv", index=False)
    # Tables in memory leave no path in a run's config.
    table = pd.read_csv(output / "training.csv.xz", dtype=str)
    patients = pd.read_csv(output / "patients.csv", dtype=str)

    for name, options in WHOLE.items():
        with archive(output / "whole" / name) as folder, LoggingObserver() as observer:
            run = train(name, table, folder / "workdir", observer, **options)
            write_answers(run, patients, folder)

    for name in UNFINISHED:
        with archive(output / "unfinished" / name) as folder:
            run = train(name, table, folder / "uninterrupted")
            assert min(run.metrics["best_epochs"]) > INTERRUPTED_AFTER, "Resuming would not show."
            write_answers(run, patients, folder)
            shutil.rmtree(run.workdir)
            with (
                mock.patch.object(experiment, "CHECKPOINT_INTERVAL_S", 0),
                contextlib.suppress(KeyboardInterrupt),
                Interrupter() as observer,
            ):
                train(name, table, folder / "workdir", observer)

    for name, options in ({name: {} for name in MODELS if name not in WHOLE} | VARIANTS).items():
        print(name)
        with archive(output / "finished" / name) as folder:
            run = train(name, table, folder / "trained", **options)
            write_answers(run, patients, folder)
            shutil.copytree(run.workdir / "checkpoints", folder / "workdir" / "checkpoints")
            shutil.rmtree(run.workdir)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("output", type=Path, help="a folder that does not exist yet")
    main(parser.parse_args().output)
