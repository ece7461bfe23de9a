import itertools

import jax
import numpy as np
import pytest

from csrec_jax.csrec_plus import soft_ddi_rate
from ehr_jax.metrics.decoding import margins
from ehr_jax.model import Lesson
from ehr_jax.training.steps import tuned
from tests.invented import Untrained

SMALL = {"width": 8}


@pytest.mark.parametrize("seed", range(5))
def test_decoded_set_has_the_best_expected_jaccard_of_all_sets(seed):
    scores = np.random.default_rng(seed).beta(0.7, 1.5, (20, 6))
    sets = np.array([*itertools.product([False, True], repeat=6)])[1:]
    jaccards = (sets[:, None] & sets).sum(axis=2) / (sets[:, None] | sets).sum(axis=2)
    chances = np.where(sets, scores[:, None], 1 - scores[:, None]).prod(axis=2)
    best = sets[(chances @ jaccards).argmax(axis=1)]
    np.testing.assert_array_equal(margins(scores, None) >= 0, best)


def test_soft_ddi_rate_by_worked_value():
    ddi = np.array([[0, 1, 0], [1, 0, 0], [0, 0, 0]], np.float32)
    logits = 9 * np.array([[1, 1, 1], [1, -1, 1], [1, 1, -1]], np.float32)
    lesson = Lesson(logits > 0, np.array([True, True, False]), 0)
    assert jax.jit(soft_ddi_rate)(logits, ddi, lesson) == pytest.approx(1 / 4, abs=1e-3)


def test_only_a_rate_above_the_target_is_penalised():
    case = Untrained("csrec_plus")

    params, priors = jax.device_put((case.params, case.priors))

    def loss(target):
        model = tuned(case.model, {"target_ddi": target}).bind({"params": params})
        return model.loss(priors, case.batch, case.lesson)

    free, loose, strict = map(jax.jit(loss), (1.0, 0.95, 0.0))
    assert free == loose < strict
