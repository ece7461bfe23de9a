"""StageNet against a twin that steps through one history, and its gradient against autodiff."""

import jax
import numpy as np
import pytest
from scipy.special import expit, softmax

from shgt_jax.baselines import stagenet
from tests.models.history_twins import assert_logits, by_stream, untrained
from tests.models.plain import dense

SMALL = {"width": 16, "window": 3, "dropout": 0.0, "diagnoses_only": True, "patience": 15}


def twin_lstm(p, visits, gaps):
    h, c = np.zeros(24), np.zeros((3, 8))
    for x, gap in zip(visits, gaps[:, None], strict=False):
        z = dense(p["input"], np.r_[x, gap]) + h @ p["kernel"] + dense(p["elapsed"], gap)
        keep = softmax(z[:3]).cumsum()[:, None]
        write = softmax(z[3:6])[::-1].cumsum()[::-1, None]
        (f, i, o), new = expit(z[6:].reshape(4, 3, 8)[:3]), np.tanh(z[-24:].reshape(3, 8))
        both = keep * write
        c = both * (f * c + i * new) + (keep - both) * c + (write - both) * new
        h = (o * np.tanh(c)).ravel()
        yield np.r_[h, 1 - keep.mean()]


@pytest.mark.parametrize("intervals", [False, True])
def test_equals_numpy_twin(intervals):
    case, p = untrained("stagenet", width=8, intervals=intervals, diagnoses_only=intervals)
    days = np.array([0, 366, 365, 365, 365, 366, 365])  # Visits fall on one date, from 2000 on.
    gaps = np.log1p(days) / np.log1p(365) if intervals else np.ones(7)

    def encode(kind, visits):
        last = np.array([np.zeros(25)] * 3 + [*twin_lstm(p[f"{kind}_lstm"], visits, gaps)])[-3:]
        window, own = softmax(last[:, -1].cumsum())[:, None] * last[:, :-1], p[f"{kind}_window"]
        theme = np.maximum(dense(own["squeeze"], window.mean(axis=0)), 0)
        gate = expit(dense(own["excite"], theme))
        return gate * dense(own["convolve"], window.ravel()) + last[-1, :-1]

    assert_logits(case, by_stream(case, p, encode))


def test_the_quick_gradient_equals_autodiff():
    rng = np.random.default_rng(0)
    kernel, inputs, noise = (
        rng.normal(size=shape).astype(np.float32) for shape in [(6, 28), (4, 2, 28), (4, 2, 28)]
    )
    kept = np.float32([[0, 0], [1, 1], [0, 1], [1, 1]])[..., None]

    noise, kept, start = jax.device_put((noise, kept, np.zeros((2, 2, 3), np.float32)))

    def gradient(recur):
        def total(kernel, inputs):
            states, stages = recur(kernel, inputs, noise, kept, start)
            return (states**2).sum() + stages.sum()

        return jax.jit(jax.grad(total, (0, 1)))(kernel, inputs)

    for quick, plain in zip(gradient(stagenet.quick_recur), gradient(stagenet.recur), strict=True):
        np.testing.assert_allclose(quick, plain, atol=1e-5)
