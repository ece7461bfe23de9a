"""Set decoding on a table of chances, where the best sequence can be worked out by hand."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import expit

from csrec_jax.baselines.set_decoder import DecoderConfig, SetDecoder
from ehr_jax.batching.visit_batch import VisitBatch
from ehr_jax.model import Lesson

# The chances of drugs 0, 1, 2 and END, after each of those drugs and after START.
CHANCES = np.array(
    [
        [0.45, 0.05, 0.3, 0.2],
        [0.05, 0.03, 0.02, 0.9],
        [0.1, 0.6, 0.05, 0.25],
        [0.5, 0.4, 0.07, 0.03],
    ]
)
PRIORS = {"order": np.array([2, 0, 1, 3]), "steps": np.arange(3)}
BATCH = VisitBatch({}, np.zeros(1, int), np.zeros(1, int), {})


class Table(SetDecoder):
    def encode(self, context, batch):
        return jnp.log(CHANCES), None

    def step(self, encoded, state, tokens, named):
        return None, encoded[tokens]


def decoder(beam_width=1, **options):
    return Table(DecoderConfig(beam_width=beam_width), {"medication": 3}, "medication", **options)


@pytest.mark.parametrize(
    ("beam_width", "chosen", "peaks"),
    [
        # Drug 0 may not repeat, so 2 follows; then the steps run out before 1.
        (1, [1, 0, 1], [0.5, 0.4, 0.3]),
        # Drug 1 and END, at 0.4 × 0.9, beat all that starts with 0.
        (2, [0, 1, 0], [0.5, 0.4, 0.07]),
        (20, [0, 1, 0], [0.5, 0.4, 0.07]),
    ],
)
def test_search(beam_width, chosen, peaks):
    logits = jax.jit(decoder(beam_width).apply)({}, PRIORS, BATCH).logits
    np.testing.assert_allclose(expit(logits[0]), np.add(chosen, peaks) / 2, atol=1e-6)


@pytest.mark.parametrize(("empty_targets", "chosen"), [(True, [0, 0, 0]), (False, [0, 1, 0])])
def test_only_a_model_that_saw_empty_sets_may_end_at_once(empty_targets, chosen, monkeypatch):
    monkeypatch.setitem(globals(), "CHANCES", np.vstack([CHANCES[:3], [0.2, 0.25, 0.05, 0.5]]))
    logits = jax.jit(decoder(2, empty_targets=empty_targets).apply)({}, PRIORS, BATCH).logits
    assert list(logits[0] > 0) == chosen


def test_teaches_in_order_and_stops_after_end():
    lesson = Lesson(np.array([[0, 1, 1], [1, 0, 0]], bool), np.ones(2, bool), np.int32(0))
    loss = jax.jit(lambda: decoder().apply({}, PRIORS, BATCH, lesson, method="loss"))()
    np.testing.assert_allclose(loss, -np.log([0.07 * 0.6 * 0.9, 0.5 * 0.2]).mean(), rtol=1e-6)
