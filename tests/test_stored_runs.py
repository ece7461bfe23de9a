"""Runs that a release stored open in every later one, with the same answers.

The `format-1-*` folders of `stored/` are tiny runs on the synthetic hospital, with their answers
for the example patients. `stored/0.2.0/` has a run for each layout of parameters and priors, and
`stored/make.py` describes it. Add runs for each new checkpoint format, and never change an old one.
"""

import json
import shutil
from importlib.metadata import entry_points
from pathlib import Path

import pandas as pd
import pytest

import ehr_jax
from ehr_jax.config.run import RunConfig
from ehr_jax.storage import checkpoint, migrations

STORED = Path(__file__).parent / "stored"
RELEASE = STORED / "0.2.0"
# The arguments of `ehr_jax.train` that describe each unfinished run, and so resume it.
QUICK = {"epochs": 4, "learning_rate": 0.03, "batch_size": 48, "width": 8}
UPGRADE = dict.fromkeys(["empty_targets", "other_medications", "order_counts"], False)
UPGRADE |= {"decoding": "threshold", "dropout": 0.2, "weight_decay": 0.01, "averaging": 0}
TRAINING = {
    "diagnosis.shgt": {
        "model": "shgt",
        "settings": QUICK | {"averaging": 0.5, "operands": "float32"},
    },
    "medication.csrec": {"model": "csrec", "settings": QUICK | UPGRADE},
}
DAY_S = 86_400
# These count interactions by today's rules, and not by those that a run was trained with.
FOLLOW_THE_RULES = ("ddi_rate", "ddi_rate_per_visit")


def archives(*groups):
    """Runs a test on each archive of these groups, which it gets unpacked as `stored`."""
    paths = [path for group in groups for path in sorted((RELEASE / group).iterdir())]
    ids = [f"{path.parent.name}/{path.name.removesuffix('.tar.xz')}" for path in paths]
    return pytest.mark.parametrize("stored", paths, ids=ids, indirect=True)


@pytest.fixture
def stored(request, tmp_path):
    folder = tmp_path / request.param.name.removesuffix(".tar.xz")
    shutil.unpack_archive(request.param, folder)
    return folder


def table(name):
    return pd.read_csv(RELEASE / name, dtype=str)


def assert_old_answers(run, stored, atol):
    expected = pd.read_csv(stored / "answers.csv", index_col=["patient_id", "code"])
    for column in "raw", "calibrated":
        found = run.predict(table("patients.csv"), top_k=len(expected), raw=column == "raw")
        found = found.set_index(["patient_id", "code"])["probability"]
        assert found.index.is_unique
        assert found.to_dict() == pytest.approx(expected[column].to_dict(), abs=atol), column


def assert_holds(found, expected, path="metrics"):
    """`found` has every number of the nested dictionary `expected`, and may have more."""
    if isinstance(expected, dict):
        for name, value in expected.items():
            if name not in FOLLOW_THE_RULES:
                assert_holds(found[name], value, f"{path}.{name}")
    else:
        assert found == pytest.approx(expected, abs=1e-5), path


@pytest.mark.parametrize(("name", "visit"), [("format-1-csrec", "last"), ("format-1-shgt", "")])
def test_a_stored_run_gives_its_old_answer(name, visit, pytestconfig):
    example = pytestconfig.rootpath / "data/examples/events.csv"
    found = ehr_jax.load(STORED / name).predict(example, top_k=5, visit=visit)
    # A current drug is now listed however low it ranks.
    found = found[found["rank"] <= 5].reset_index(drop=True)
    expected = pd.read_csv(STORED / name / "expected.csv")
    pd.testing.assert_frame_equal(found[expected.columns], expected, atol=1e-4)


def test_every_installed_model_has_a_stored_run():
    paths = *STORED.glob("*/finished/*"), *STORED.glob("*/whole/*")
    found = {path.name.removesuffix(".tar.xz") for path in paths}
    installed = entry_points(group="ehr_jax.models").names
    assert installed
    assert installed - found == set()


@archives("finished", "whole")
def test_each_layout_gives_its_old_probabilities(stored):
    assert_old_answers(ehr_jax.load(stored / "workdir"), stored, atol=1e-5)


@archives("whole")
def test_a_whole_workdir_shows_its_old_scores(stored):
    run = ehr_jax.load(stored / "workdir")
    assert run.metrics == json.loads((stored / "metrics.json").read_text())
    pd.testing.assert_frame_equal(run.scores, pd.read_csv(stored / "scores.csv", index_col=0))


@archives("whole")
def test_the_test_patients_get_their_old_metrics_again(stored):
    # Evaluating leaves out the training and validation patients.
    found = ehr_jax.load(stored / "workdir").evaluate(table("training.csv.xz")).metrics
    expected = json.loads((stored / "metrics.json").read_text())
    for section in "test", "ensemble", "reference", "calibration_error":
        assert_holds(found[section], expected[section], section)


@archives("unfinished")
def test_an_unfinished_run_resumes_and_ends_as_if_never_interrupted(stored):
    arguments = TRAINING[stored.name]
    run = ehr_jax.train(data=table("training.csv.xz"), workdir=stored / "workdir", **arguments)
    # The stored run's clock was put forward a day, which a run trained afresh would not show.
    assert run.metrics["timing"]["train_s"] > DAY_S
    assert_old_answers(run, stored, atol=1e-4)
    expected = json.loads((stored / "metrics.json").read_text())
    assert run.metrics["best_epochs"] == expected["best_epochs"]


@archives("finished", "whole")
def test_the_migrations_give_a_value_for_every_setting_that_a_run_lacks(stored):
    """Otherwise the run would take today's default, which may change it."""
    saved = checkpoint.restore(stored / "workdir", lambda facts, arrays: facts["config"])
    settings = migrations.config(saved)["settings"]
    assert settings.keys() == RunConfig.from_json(saved).settings.keys()
