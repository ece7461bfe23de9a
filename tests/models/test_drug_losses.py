"""The shared losses against loops over pairs, and values worked by hand."""

import jax
import numpy as np
import pytest
from scipy.special import expit, logit

from csrec_jax.baselines import losses
from ehr_jax.errors import UserError
from ehr_jax.model import Lesson

DDI = np.array([[0, 1, 0, 0], [1, 0, 0, 0], [0, 0, 0, 0], [0, 0, 0, 0]], np.float32)
# At one half the set is the first three drugs, and one of its three pairs interacts.
LOGITS = logit(np.array([[0.9, 0.6, 0.8, 0.3]], np.float32))
TRUTH = np.array([[True, False, True, False]])
ENTROPY = -np.log([0.9, 0.4, 0.8, 0.7]).mean()
ACCURACY = 0.95 * ENTROPY + 0.05 * (0.7 + 0.4 + 0.8 + 0.5) / 4
PAIRS = 2 * 0.9 * 0.6


def lesson(examples=1, epoch=0):
    return Lesson(TRUTH.repeat(examples, axis=0), np.ones(examples, bool), np.int32(epoch))


def test_margin_equals_the_double_sum():
    rng = np.random.default_rng(0)
    logits, truth = rng.normal(0, 3, (6, 7)), rng.random((6, 7)) < 0.4
    truth[0], truth[1] = False, True
    expected = [
        sum(max(0, 1 - true + false) for true in p[y] for false in p[~y]) / 7
        for p, y in zip(expit(logits), truth, strict=True)
    ]
    np.testing.assert_allclose(jax.jit(losses.margin_loss)(logits, truth), expected, rtol=1e-5)


def test_ddi_rate_is_zero_without_a_pair():
    logits = np.array([[1, 1, 1, -1], [1, 1, -1, -1], [1, -1, -1, -1], [-1, -1, -1, -1]], "f4")
    np.testing.assert_allclose(jax.jit(losses.ddi_rate)(logits, DDI), [1 / 3, 1, 0, 0], rtol=1e-6)


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"target_ddi": 0.5}, ACCURACY),
        ({"target_ddi": 1 / 6}, np.exp(-2.5) * ACCURACY + (1 - np.exp(-2.5)) * 0.0005 * PAIRS),
        (losses.BCE_ONLY, ENTROPY),
    ],
)
def test_annealed_loss(settings, expected):
    config = losses.DrugLossConfig(**settings)
    found = jax.jit(losses.annealed_loss, static_argnums=3)(LOGITS, DDI, lesson(), config)
    np.testing.assert_allclose(found, expected, rtol=1e-5)


@pytest.mark.parametrize(
    ("target", "epoch", "chance"),
    [
        (1 / 30, 0, np.exp(-0.15)),
        (1 / 30, 15, np.exp(-0.15 / 0.85**15)),
        (0.5, 0, 0),
        (0.5, 999, 0),
    ],
)
def test_the_switch_cools_with_the_epochs(target, epoch, chance):
    config, logits = losses.DrugLossConfig(target), LOGITS.repeat(4000, axis=0)
    switched = jax.jit(losses.switched_loss, static_argnums=3)
    found = switched(logits, DDI, lesson(4000, epoch), config, jax.random.key(0))
    assert (ACCURACY - found) / (ACCURACY - PAIRS / 16) == pytest.approx(chance, abs=0.02)


@pytest.mark.parametrize("settings", [{"target_ddi": 0.0}, {"margin_weight": 1.5}])
def test_settings_out_of_range_are_refused(settings):
    with pytest.raises(UserError, match=next(iter(settings))):
        losses.DrugLossConfig(**settings)
