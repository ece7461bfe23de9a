"""What every registered model must satisfy. Each trains once, under its test file's `SMALL`."""

import functools

import jax
import numpy as np
import pandas as pd
import pytest

import ehr_jax
from ehr_jax.registry import models
from ehr_jax.task import Examples
from ehr_jax.training import steps
from ehr_jax.training.prepare import prepare
from ehr_jax.training.scoring import Scorer, new_chunks
from tests.invented import (
    DIAGNOSES,
    DRUGS,
    OTHER_DRUGS,
    PROCEDURES,
    UNTREATED,
    clinic,
    cohort_of,
    small,
)

FRAME = clinic(150)
MODELS = [".".join(pair) for pair in models()]
# Hypertension stays, and with it the cohort. Each kind gains a code that training lacks.
OTHER_CODES = dict(
    zip(
        [*DIAGNOSES[1:], *PROCEDURES, *DRUGS],
        [*DIAGNOSES[2:], "V5861", *PROCEDURES[1:], "8856", *DRUGS[1:], "C02CA04"],
        strict=True,
    )
) | dict(zip(OTHER_DRUGS, [*OTHER_DRUGS[1:], "N02BE01"], strict=True))
IN_LAST_VISIT = FRAME["time"] == FRAME.groupby("patient_id")["time"].transform("max")
# These compile a network for each kind of code. Their twins' tests have procedures too.
COSTLY = ("causalmed", "cognet", "dmnc", "retain", "transformer")


def table_for(key, frame):
    """Without procedures, some visits lose their diagnoses, so that empty sets still occur."""
    if key.startswith("diagnosis"):  # That code is the signal for drugs alone.
        frame = frame[frame["code"] != UNTREATED]
    if not key.endswith(COSTLY):
        return frame
    lost = (frame["kind"] == "diagnosis") & frame["visit_id"].str.endswith("0x1")
    return frame[(frame["kind"] != "procedure") & (~lost | IN_LAST_VISIT[frame.index].to_numpy())]


def train(key, frame, folder, **settings):
    task, name = key.split(".")
    # At this batch size every batch has one shape, so a step compiles once.
    settings = {"epochs": 15, "learning_rate": 0.02, "batch_size": 32} | small(key) | settings
    return ehr_jax.train(name, table_for(key, frame), task=task, workdir=folder, settings=settings)


def saved_scores(run):
    """By test visit and label."""
    saved = pd.read_parquet(run.workdir / "predictions.parquet").explode(["codes", "scores"])
    return saved.pivot(index="visit_id", columns="codes", values="scores").astype(float)


def recoded(rows):
    return FRAME.assign(code=FRAME["code"].mask(rows, FRAME["code"].replace(OTHER_CODES)))


def reordered(frame, rows):
    """Every other one of these rows is ordered five times, which changes the counts alone."""
    return frame.loc[frame.index.repeat(np.where(rows & (frame.index % 2 == 0), 5, 1))]


def rows_of(cohort, patients):
    return FRAME["patient_id"].isin(cohort.visits.patient_ids[patients])


def with_other_targets(rows, task):
    """What these rows' last visits hold, and the task may not see, is changed."""
    if task.name == "medication":
        drugs = rows & IN_LAST_VISIT & (FRAME["kind"] == "medication")
        return reordered(recoded(drugs), drugs)
    later = FRAME["time"].mask(rows & IN_LAST_VISIT, "2030-06-01")
    return recoded(rows & IN_LAST_VISIT).assign(time=later)


class Case:
    """A run, reopened from its checkpoint, and its test patients."""

    def __init__(self, key, folder):
        self.run = ehr_jax.load(train(key, FRAME, folder).workdir)
        self.config, self.task = self.run.config, self.run.config.spec.task
        self.key = key
        self.cohort = self.cohort_of(FRAME)
        self.test = self.test_part(self.cohort)
        self.model = self.config.module(self.cohort.visits.vocabularies)
        self.scorer = Scorer(self.model, self.run.checkpoint.priors, local=True)
        self.members = self.scorer.load(self.run.checkpoint.params)
        self.scores = self.score(self.test)

    def cohort_of(self, frame):
        return cohort_of(table_for(self.key, frame), self.config.cohort)

    def test_part(self, cohort):
        return self.task.examples(cohort).of_patients(cohort.split == 2)

    def score(self, examples):
        """Each as a new patient, whose history ends with it. Those share one compiled shape."""
        copies = examples.inputs.of_patients(examples.patient)
        known = copies.position <= examples.inputs.position[examples.rows][copies.patient]
        questions = Examples.newest(copies.keep(known), examples.label_kind)
        return self.scorer(self.members, next(new_chunks(self.config, questions)))[0]


@pytest.fixture(
    scope="module", params=[pytest.param(m, marks=pytest.mark.xdist_group(m)) for m in MODELS]
)
def case(request, tmp_path_factory):
    return Case(request.param, tmp_path_factory.mktemp("run"))


def test_learns_a_planted_signal(case):
    name, metrics = case.task.selection_metric, case.run.metrics
    gain = metrics["test"][name]["mean"] - metrics["reference"]["frequency"][name]
    assert gain == 0 if metrics["model"] == "frequency" else gain > 0.1
    if case.task.name == "medication" and metrics["model"] != "frequency":
        assert_no_drug_where_none_is_due(case.run)


def assert_no_drug_where_none_is_due(run):
    saved = pd.read_parquet(run.workdir / "predictions.parquet")
    untreated = saved["patient_id"].isin(FRAME["patient_id"][FRAME["code"] == UNTREATED])
    empty = saved["recommended"].map(len) == 0
    assert empty[untreated].mean() > 0.5 > 0.2 > empty[~untreated].mean()
    assert saved["recommended_if_any"].map(len).min() > 0


def test_a_loaded_run_keeps_its_scores_under_other_padding_and_without_later_visits(case):
    """The run scored whole histories, whose later rows hold an earlier visit's drugs."""
    scored = case.test.scored
    expected = saved_scores(case.run).loc[case.test.visit_ids[scored], list(case.test.labels)]
    np.testing.assert_allclose(case.scores[scored], expected, atol=1e-4)


def test_batch_order_and_company_change_nothing(case):
    patients = np.random.default_rng(0).permutation(len(case.test.inputs.lengths))[:-2]
    shuffled = case.test.reordered(patients)
    places = pd.Index(case.test.visit_ids).get_indexer(shuffled.visit_ids)
    np.testing.assert_allclose(case.score(shuffled), case.scores[places], atol=1e-4)


def test_a_target_changes_no_score(case):
    frame = with_other_targets(rows_of(case.cohort, case.cohort.split == 2), case.task)
    test = case.test_part(case.cohort_of(frame))
    assert (test.truth != case.test.truth).any()
    np.testing.assert_array_equal(case.score(test), case.scores)
    if case.config.spec.name in ("csrec", "csrec_plus"):
        assert_earlier_other_drugs_and_counts_are_read(case)


def assert_earlier_other_drugs_and_counts_are_read(case):
    earlier = rows_of(case.cohort, case.cohort.split == 2) & ~IN_LAST_VISIT
    others, labelled = (earlier & FRAME["code"].isin(own) for own in (OTHER_DRUGS, DRUGS))
    for frame in recoded(others), reordered(FRAME, labelled):
        test = case.test_part(case.cohort_of(frame))
        moved = np.abs(case.score(test) - case.scores).max(axis=1)
        assert (test.truth == case.test.truth).all()
        assert moved[test.earlier_visits == 0].max() == 0 < 1e-3 < moved.max()


def test_held_out_patients_change_no_prior(case):
    cohort = case.cohort_of(recoded(rows_of(case.cohort, case.cohort.split > 0)))
    saved = case.run.checkpoint
    assert cohort.visits.vocabularies == case.cohort.visits.vocabularies
    priors = prepare(case.config, cohort).priors
    np.testing.assert_equal(jax.tree.leaves(priors), jax.tree.leaves(saved.priors))


def test_held_out_patients_change_no_parameter_and_no_other_score(tmp_path):
    """With one epoch, so that validation has none to choose."""
    before = train("diagnosis.shgt", FRAME, tmp_path / "before", epochs=1)
    cohort = cohort_of(FRAME, before.config.cohort)
    watched = (cohort.split == 2) & (np.arange(len(cohort.split)) % 2 == 0)
    frame = recoded(rows_of(cohort, (cohort.split > 0) & ~watched))
    after = train("diagnosis.shgt", frame, tmp_path / "after", epochs=1)
    np.testing.assert_equal(after.checkpoint.params, before.checkpoint.params)
    old, new = saved_scores(before), saved_scores(after)
    own = old.index.isin(FRAME["visit_id"][rows_of(cohort, watched)])
    moved = (new - old).abs().max(axis=1)
    assert moved[old.index[own]].max() < 1e-5 < moved[old.index[~own]].max()


def test_training_lowers_for_accelerators_with_its_hyperparameters_traced(case):
    config, saved = case.config, case.run.checkpoint
    if config.spec.fit:
        pytest.skip("it takes no gradient steps")
    batcher = config.spec.batcher(case.test, 0)
    batch, slots = batcher.batch(*batcher.packer.standard_plan()[0])
    lesson = ehr_jax.Lesson(case.test.truth[slots], slots >= 0, np.int32(0))
    member = steps.Member(
        np.zeros(1, np.int32), dict.fromkeys(config.hyperparameters, np.ones(1, "f4"))
    )
    state = jax.eval_shape(
        jax.vmap(functools.partial(steps.restart, config.training)), saved.params
    )
    step = functools.partial(steps.train_step, case.model, config.training, "loss")
    mapped = jax.jit(jax.vmap(step, in_axes=(0, None, None, None, None)))
    export = jax.export.export(mapped, platforms=["tpu", "cuda"])
    exported = export((member, state), np.int32(0), saved.priors, batch, lesson)
    assert exported.out_avals[-1].shape == (1,)
