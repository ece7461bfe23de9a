"""SHGT against a plain NumPy twin of its equations, with dense matrices throughout."""

import jax
import numpy as np
import pytest
from jax.flatten_util import ravel_pytree
from scipy import sparse
from scipy.special import expit, logit, softmax

from ehr_jax.batching.code_sets import code_sets
from ehr_jax.config.run import RunConfig
from ehr_jax.readers.records import KINDS, Source
from shgt_jax import hypergraph, shgt
from shgt_jax.reconstruction import reconstruction_loss, sample_negatives
from tests.invented import Untrained

pytestmark = pytest.mark.usefixtures("strict_dtypes")
SMALL = {"width": 16, "batch_size": 48, "operands": "float32"}


def twin(case):
    """H, the last layer's code and visit rows, and the predicted probabilities."""
    p, config = jax.tree.map(np.float64, case.params), case.config.model
    history, structure = case.examples.inputs, p["structure"]
    H = np.hstack([history.codes[kind].toarray() > 0 for kind in KINDS]).T.astype(float)
    X_e = (H / H.sum(axis=0)).T @ structure["X_v"]
    S_v = H @ structure["W_v"]
    if config.degree_norm:
        S_v /= np.maximum(H.sum(axis=1, keepdims=True), 1)
    X = np.vstack([S_v + structure["X_v"], H.T @ structure["W_e"] + X_e])
    for layer in range(config.layers):
        Q, K, V = (X @ p[f"layers_{layer}"][name] for name in ("query", "key", "value"))
        X = softmax(Q @ K.T / np.sqrt(config.width), axis=1) @ V + config.residual * X
    Z_v, Z_e = X[: len(H)], X[len(H) :]
    patients = np.array([part.mean(axis=0) for part in np.split(Z_e, history.first[1:])])
    logits = patients @ p["output"]["kernel"] + p["output"]["bias"]
    if config.prior_bias:
        truth = case.examples.truth
        logits += logit((truth.sum(axis=0) + 0.5) / (len(truth) + 1))
    return H, Z_v, Z_e, expit(logits)


FORMS = [{}, {"layers": 2}, {"variant": "as_printed", "layers": 2}]


@pytest.mark.parametrize("settings", FORMS, ids=str)
def test_queries_equal_numpy_twin(settings):
    case = Untrained("shgt", operands="float32", **settings)
    np.testing.assert_allclose(case.scores(case.examples), twin(case)[3], atol=2e-5)


@pytest.mark.parametrize("settings", FORMS, ids=str)
def test_training_loss_equals_numpy_twin(settings, monkeypatch):
    case = Untrained("shgt", operands="float32", dropout=0, **settings)
    key, real_loss = jax.random.key(3), shgt.reconstruction_loss
    monkeypatch.setattr(shgt, "reconstruction_loss", lambda *a, **_: real_loss(*a, key=key))
    H, Z_v, Z_e, predicted = twin(case)
    members, truth = case.batch.members, case.examples.truth
    negatives = np.array(sample_negatives(members, len(Z_e), len(Z_v), key=key)[0])[:-1]
    rebuilt = expit(Z_v @ Z_e.T)
    pairs = np.r_[rebuilt[H == 1], expit(-Z_v @ Z_e.T)[negatives, members.visits[:-1]]]
    classification = -np.log(np.where(truth, predicted, 1 - predicted)).sum(axis=1).mean()

    assert case.loss() == pytest.approx(classification - 0.2 * np.log(pairs).mean(), rel=1e-4)


def test_negatives_are_fresh_balanced_absent_and_uniform():
    members = np.array([[1, 0, 1, 1, 0, 0], [0] * 6, [1] * 6, [0, 1, 1, 1, 1, 1], [0] * 5 + [1]])
    sets = jax.device_put(code_sets(sparse.csr_array(members), entries=19, visits=6))
    keys = jax.random.split(jax.random.key(0), 2000)
    codes, drawn = jax.jit(jax.vmap(lambda key: sample_negatives(sets, 6, 6, key=key)))(keys)
    counts = np.zeros((7, 7))
    np.add.at(counts, (np.array(sets.visits)[None], np.minimum(codes, 6)), np.array(drawn) / 2000)
    absent = 1 - members
    expected = absent * members.sum(axis=1, keepdims=True) / np.maximum(absent.sum(1), 1)[:, None]
    np.testing.assert_allclose(counts, np.pad(expected, ((0, 2), (0, 1))), rtol=0.15)


def test_bfloat16_operands_stay_close_to_float32():
    exact, fast = (Untrained("shgt", operands=name) for name in ("float32", "bfloat16"))
    difference = np.abs(exact.scores(exact.examples) - fast.scores(fast.examples))
    assert 0 < difference.max() < 0.02


def test_a_sampled_hypergraph_has_a_fixed_size_and_in_full_changes_nothing():
    exact, full = (Untrained("shgt", layers=2, hyperedges=n).loss().item() for n in (0, 1000))
    assert full == pytest.approx(exact, rel=1e-5)
    assert len(Untrained("shgt", hyperedges=5).params["structure"]["W_v"]) == 5


def test_no_target_visit_is_a_hyperedge():
    case = Untrained("shgt")
    visits = case.cohort.visits
    assert len(case.priors["by_visit"]["sizes"]) == len(visits) - len(visits.lengths)
    assert not {*case.examples.inputs.visit_ids} & {*case.examples.visit_ids}


@pytest.mark.parametrize(("dataset", "layers", "alpha"), [("mimic3", 2, 0.3), ("mimic4", 1, 0.2)])
def test_presets_have_the_papers_values(dataset, layers, alpha):
    config = RunConfig.create("shgt", Source(dataset))
    model = config.model
    assert (model.layers, model.alpha, model.width, model.dropout) == (layers, alpha, 256, 0.4)
    assert (config.training.learning_rate, config.cohort.split) == (0.004, (7, 1, 2))


def test_estimates_from_some_codes_average_to_the_whole_loss():
    rng = np.random.default_rng(0)
    encoded, visits = (rng.normal(size=(rows, 4)).astype(np.float32) for rows in (7, 5))
    sets = code_sets(sparse.csr_array(rng.random((5, 7)) < 0.4), entries=30, visits=5)
    draws, key = (np.array([0, 2, 4]) + np.arange(7)[:, None]) % 7, jax.random.key(0)

    @jax.jit
    def loss(encoded, sampled, sets):
        return reconstruction_loss(encoded, sampled, 7, jax.device_put(visits), sets, key=key)

    estimates = [loss(encoded[sampled], sampled, sets) for sampled in draws]
    assert np.mean(estimates) == pytest.approx(loss(encoded, np.arange(7), sets).item(), rel=1e-5)
    assert np.std(estimates) > 0.01


@pytest.mark.parametrize("residual", [True, False])
def test_a_batch_has_exact_values_and_keys_pass_a_gradient_only_along_residuals(residual):
    case = Untrained("shgt", layers=2, operands="float32", residual=residual)
    places, priors = jax.device_put((np.arange(0, 30, 3), case.priors))

    def ours(params):
        model = case.model.bind({"params": params})
        return model.layers[-1](*model._last_layer_inputs(model.context(priors).memories, places))

    def plain(params):
        def attention(p, rows, keys):
            scores = (rows @ p["query"]) @ (keys @ p["key"]).T / 4
            return jax.nn.softmax(scores) @ keys @ p["value"]

        _, nodes = case.model.bind({"params": params}).structure(priors)
        first, kept = attention(params["layers_0"], nodes, nodes), float(residual) * nodes
        rows, keys = (kept + first)[places], kept + jax.lax.stop_gradient(first)
        return float(residual) * rows + attention(params["layers_1"], rows, keys)

    def flat(function):
        objective = jax.value_and_grad(lambda params: jax.numpy.sin(function(params)).sum())
        return ravel_pytree(jax.jit(objective)(case.params))[0]

    np.testing.assert_allclose(flat(ours), flat(plain), atol=1e-4)


def test_steps_ask_for_distinct_codes_and_for_each_equally_often(monkeypatch):
    monkeypatch.setattr(hypergraph, "CODES_A_STEP", 5)
    case = Untrained("shgt", alpha=1)
    params, priors = jax.device_put((case.params, case.priors))
    monkeypatch.setattr(
        shgt, "reconstruction_loss", lambda encoded, sampled, *_, key: 1.0 * sampled
    )
    batcher = hypergraph.HistoryBatcher(case.examples, 1000)
    batch, _ = batcher.batch(case.patients, case.budget)

    def sampled(key):
        return case.model.apply({"params": params}, priors, batch, rngs={"noise": key})

    with jax.numpy_dtype_promotion("standard"):
        draws = jax.jit(jax.vmap(sampled))(jax.random.split(jax.random.key(0), 1000)).penalty
    draws = np.unique(draws, axis=0).astype(int)
    assert np.bincount(draws.ravel()).tolist() == [5] * len(case.batch.spaced)
    assert {len({*draw}) for draw in draws} == {5}
