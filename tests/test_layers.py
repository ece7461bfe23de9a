import doctest
import itertools
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.test_util import check_grads
from scipy import sparse

from ehr_jax.layers.attention import attend, prepare
from ehr_jax.layers.dropout import dropout
from ehr_jax.layers.graph import weighted_sum
from ehr_jax.layers.kernels import fastest_kernel
from ehr_jax.layers.recurrent import LaneGRU
from ehr_jax.layers.sparse import chunk_rows, sparse_product

pytestmark = pytest.mark.usefixtures("strict_dtypes")


def dense_attention(queries, memory):
    return jax.nn.softmax(queries @ memory.T) @ memory


def with_gradients(function, *arguments):
    result, pull_back = jax.vjp(function, *arguments)
    return result, *pull_back(jnp.cos(jnp.arange(result.size, dtype=float)).reshape(result.shape))


@pytest.mark.parametrize(("queries", "keys", "block"), [(1, 1, 8), (37, 50, 16), (64, 9, 32)])
@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 2e-5), ("bfloat16", 0.1)])
def test_blocked_attention_equals_dense_with_gradients(queries, keys, block, dtype, tolerance):
    rng = np.random.default_rng(queries)
    inputs = [rng.normal(0, 0.7, (rows, 12)).astype(np.float32) for rows in (queries, keys)]

    def blocked(queries, memory):
        return attend(queries, prepare(memory, dtype), block=block)

    ours, plain = (
        jax.jit(with_gradients, static_argnums=0)(f, *inputs) for f in (blocked, dense_attention)
    )
    for found, expected in zip(ours, plain, strict=True):
        np.testing.assert_allclose(found, expected, atol=tolerance)


def test_splash_kernel_equals_the_blocked_one_under_vmap_and_lowers_for_a_tpu():
    rng = np.random.default_rng(0)
    inputs = [rng.normal(0, 0.7, (2, rows, 12)).astype(np.float32) for rows in (37, 530)]

    def mapped(kernel):
        def run(queries, memory):
            return attend(queries, prepare(memory), kernel=kernel)

        return jax.jit(jax.vmap(lambda *rows: with_gradients(run, *rows)))

    with jax.numpy_dtype_promotion("standard"), jax.numpy_rank_promotion("allow"):
        for found, expected in zip(
            *(mapped(k)(*inputs) for k in ("splash", "blocked")), strict=True
        ):
            np.testing.assert_allclose(found, expected, atol=2e-5)
        exported = jax.export.export(mapped("splash"), platforms=["tpu"])(*inputs)
    assert "tpu_custom_call" in exported.mlir_module()


def test_cudnn_kernel_equals_the_blocked_one_under_vmap():
    if fastest_kernel(64, "bfloat16") != "cudnn":
        pytest.skip("needs an Ampere or later GPU")
    inputs = np.random.default_rng(0).normal(0, 0.3, (2, 2, 75, 64)).astype(np.float32)

    def gradients(kernel):
        def run(queries, memory):
            return attend(queries, prepare(memory, "bfloat16"), kernel=kernel)

        return jax.jit(jax.vmap(lambda *rows: with_gradients(run, *rows)))(*inputs)

    np.testing.assert_allclose(gradients("cudnn"), gradients("blocked"), atol=0.05)


def test_cudnn_gradient_lowers_at_odd_lengths_for_a_pretended_hopper_gpu(monkeypatch):
    from jax._src.cudnn import fused_attention_stablehlo as fused

    monkeypatch.setattr(fused, "check_cudnn_version", lambda: 91200)
    monkeypatch.setattr(fused, "check_compute_capability", lambda least: float(least) <= 9)
    monkeypatch.setattr(fused, "is_cuda_compute_capability_equal", "9.0".__eq__)

    def gradient(*rows):
        return with_gradients(lambda q, m: attend(q, prepare(m, "bfloat16"), kernel="cudnn"), *rows)

    shapes = [jax.ShapeDtypeStruct((3, rows, 256), jnp.float32) for rows in (75, 131)]
    traced = jax.jit(jax.vmap(gradient)).trace(*shapes)
    program = traced.lower(lowering_platforms=("cuda",)).as_text()
    assert "__cudnn$fmhaSoftmaxBackward" in program


def test_a_narrow_product_before_attention_does_not_crash_the_process():
    rng = np.random.default_rng(0)
    rows, kernel, memory = (rng.normal(0, 0.3, (n, 16)).astype(np.float32) for n in (65, 16, 965))
    found = jax.jit(lambda x, w, m: attend(x @ w, prepare(m)))(rows, kernel, memory)
    np.testing.assert_allclose(found, dense_attention(rows @ kernel, memory), atol=1e-5)


def test_attention_survives_huge_scores():
    rows = 100 * jnp.eye(4)
    result, *gradients = with_gradients(lambda q, m: attend(q, prepare(m)), rows, rows)
    np.testing.assert_allclose(result, rows)
    assert np.isfinite(gradients).all()


def test_attention_never_stores_all_scores():
    nodes = jax.ShapeDtypeStruct((20_000, 16), jnp.float32)
    compiled = jax.jit(jax.grad(lambda x: attend(x, prepare(x)).sum())).lower(nodes).compile()
    assert compiled.memory_analysis().temp_size_in_bytes < 20_000**2 * 4 / 10


@pytest.mark.parametrize("density", [0, 0.02, 0.6])
def test_sparse_product_equals_dense_with_gradient(density):
    rng = np.random.default_rng(0)
    matrix = (rng.random((30, 41)) < density).astype(np.float32)
    table = rng.normal(size=(41, 5)).astype(np.float32)
    chunks = [chunk_rows(sparse.csr_array(side)) for side in (matrix, matrix.T)]
    ours = jax.jit(lambda t: with_gradients(lambda t: sparse_product(*chunks, t), t))(table)
    for found, expected in zip(ours, with_gradients(lambda t: matrix @ t, table), strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-5)


def test_dropout_has_its_rate_and_keeps_the_mean():
    dropped = np.array(dropout(jnp.ones((301, 333)), 0.4, key=jax.random.key(0)))
    assert (dropped == 0).mean() == pytest.approx(0.4, abs=0.01)
    assert dropped.mean() == pytest.approx(1, abs=0.01)


def test_the_example_of_drop_runs():
    failed, attempted = doctest.testmod(sys.modules[dropout.__module__])
    assert attempted and not failed


def test_dropout_masks_are_independent_across_places_and_keys():
    masks = [np.array(dropout(jnp.ones(2**16), 0.5, key=jax.random.key(k))) - 1 for k in range(3)]
    for first, second in itertools.combinations_with_replacement(masks, 2):
        spectrum = np.fft.rfft(first) * np.fft.rfft(second).conj()
        correlations = np.fft.irfft(spectrum)[int(first is second) :] / 2**16
        assert np.abs(correlations).max() < 6 / 2**8  # Six deviations, at every lag.


def test_gru_gradient_equals_finite_differences():
    rng = np.random.default_rng(0)
    rows, items = rng.normal(size=(2, 5, 3)), rng.integers(5, size=(6, 4))
    restarts = (rng.random((6, 2, 4)) < 0.3) | (np.arange(6) == 0)[:, None, None]
    with jax.enable_x64():
        params = jax.jit(LaneGRU(4).init)(jax.random.key(0), rows, items, restarts)
        run = jax.jit(lambda params, rows: LaneGRU(4).apply(params, rows, items, restarts))
        check_grads(run, (params, rows), order=1, modes=["rev"])


def test_message_sum_gradient_equals_finite_differences():
    rng = np.random.default_rng(0)
    features, attention = (rng.normal(size=shape).astype(np.float32) for shape in ((6, 7), (20, 3)))
    edges = rng.integers(6, size=(2, 20))
    run = jax.jit(lambda *inputs: weighted_sum(*inputs, *edges))
    check_grads(run, (features, attention), order=1, modes=["rev"], eps=0.1)
