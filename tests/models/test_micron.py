"""MICRON against a NumPy twin that edits one standing set, visit by visit."""

import itertools

import jax
import numpy as np
import pytest
from scipy.special import expit, logit

from ehr_jax.errors import UserError
from tests.invented import Untrained, config_for, hospital
from tests.models.drug_twins import clinical, prefixes, with_and_without_procedures
from tests.models.plain import dense, params_of, relu

SMALL = {"width": 8, "dropout": 0.0, "target_ddi": 1.0}


def twin_levels_and_changes(case, history):
    p = params_of(case)
    sums = [
        np.concatenate([p[kind]["table"][visit[kind]].sum(axis=0) for kind in clinical(case)])
        for visit in history
    ]
    health = dense(p["health"], np.array(sums))
    return [
        dense(p["output"], relu(dense(p["hidden"], x))) for x in (health, np.diff(health, axis=0))
    ]


def twin_scores(case, history):
    levels, changes = twin_levels_and_changes(case, history)
    total = levels[0]
    drugs = {*np.flatnonzero(total >= 0)}
    if len(history) > 1 and (history[0]["medication"] or case.config.cohort.empty_targets):
        drugs = {*history[0]["medication"]}
    for change in changes:
        total = total + change
        drugs |= {*np.flatnonzero(expit(total) >= 0.8)}
        drugs -= {*np.flatnonzero(expit(total) < 0.2)}
    return (np.isin(range(len(total)), [*drugs]) + expit(total)) / 2


@with_and_without_procedures
@pytest.mark.parametrize("empty_targets", [False, True])
def test_sets_equal_numpy_twin(frame, empty_targets):
    frame = frame.query("kind != 'medication' or visit_id not in ('v0x0', 'v1x0')")
    case = Untrained("micron", frame, remove_below=0.2, empty_targets=empty_targets)
    expected = [twin_scores(case, history) for history in prefixes(case)]
    np.testing.assert_allclose(expit(case.output().logits), expected, atol=1e-5)


def test_loss_is_cross_entropy_reconstruction_and_interactions():
    case = Untrained("micron", margin_weight=0.0, target_ddi=0.08)
    ddi, losses, harmful = case.priors["ddi"], [], []
    for history, truth in zip(prefixes(case), case.examples.truth, strict=True):
        levels, changes = twin_levels_and_changes(case, history)
        p = expit(levels[-1])
        loss = -np.log(np.where(truth, p, 1 - p)).mean()
        if len(history) > 1:
            loss += ((p - expit(levels[-2] + changes[-1])) ** 2).mean()
        pairs = [ddi[pair] for pair in itertools.combinations(np.flatnonzero(p >= 0.5), 2)]
        harmful.append(sum(pairs) > 0.08 * len(pairs))
        losses.append(loss + harmful[-1] * (p @ ddi @ p) / len(p))
    assert any(harmful)
    np.testing.assert_allclose(
        case.loss(), np.array(losses)[case.examples.scored].mean(), rtol=1e-5
    )


def test_a_drug_that_one_visit_in_twenty_has_stays_in_the_set():
    case = Untrained("micron")
    p = case.params = jax.tree.map(np.zeros_like, case.params)
    # Health never changes, and gives every drug a chance of 0.05.
    p["health"]["bias"][0] = p["hidden"]["kernel"][0, 0] = 1
    p["output"]["kernel"][0] = logit(0.05)
    firsts, truth = case.examples.inputs.first, case.examples.truth
    assert truth[firsts].any()
    np.testing.assert_array_equal(case.output().logits[firsts + 1] > 0, truth[firsts])


def test_thresholds_may_not_cross():
    with pytest.raises(UserError, match="remove_below must be at most add_above"):
        config_for("micron", add_above=0.3, remove_below=0.4)


def test_drugs_alone_are_refused():
    with pytest.raises(UserError, match="needs diagnoses or procedures"):
        Untrained("micron", hospital(8).query("kind == 'medication'"), condition=()).loss()
