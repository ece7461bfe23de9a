"""The accelerators' fused attention kernels, and which kernel suits the hardware."""

import functools
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float
lazy from jax.experimental.pallas.ops.tpu import splash_attention

KERNELS = ("blocked", "cudnn", "splash")
_SPLASH_BLOCK = 512
_SPLASH_LANES = 128


def fastest_operand_dtype() -> str:
    """Returns `bfloat16` if the hardware multiplies it natively, and otherwise `float32`."""
    if jax.default_backend() != "cpu":
        return "bfloat16"
    cpu = Path("/proc/cpuinfo")
    return "bfloat16" if cpu.exists() and "avx512_bf16" in cpu.read_text() else "float32"


def fastest_kernel(width: int, operand_dtype: str) -> str:
    """Returns the quickest of `KERNELS` that this hardware has for the given width and dtype."""
    device = jax.local_devices()[0]
    if device.platform == "tpu":
        return "splash"
    if "cuda" not in device.client.platform_version or operand_dtype != "bfloat16" or width % 8:
        return "blocked"
    capability = float(device.compute_capability)
    fits = capability >= 8 and width <= (256 if capability >= 9 else 128)
    return "cudnn" if fits else "blocked"


def cudnn(
    queries: Float[Array, "queries width"], memory: Float[Array, "keys width"]
) -> Float[Array, "queries width"]:
    """Computes softmax(queries · memoryᵀ) · memory with cuDNN's flash attention, on a GPU."""

    def one_head(rows: Array) -> Array:
        # JAX refuses a gradient at odd lengths, even with no bias or mask.
        return jnp.pad(rows, ((0, len(rows) % 2), (0, 0)))[None, :, None]

    result = jax.nn.dot_product_attention(
        *map(one_head, (queries, memory, memory)),
        key_value_seq_lengths=jnp.array([len(memory)], jnp.int32),
        scale=1.0,
        implementation="cudnn",
    )
    return result[0, : len(queries), 0]


def splash(
    queries: Float[Array, "queries width"], memory: Float[Array, "keys width"]
) -> Float[Array, "queries width"]:
    """Computes softmax(queries · memoryᵀ) · memory with Pallas's splash attention, for TPUs.

    On other devices the kernel is interpreted, which is slow but lets tests run it.
    """

    def padded(rows: Array) -> Array:
        extra = -len(rows) % _SPLASH_BLOCK, -rows.shape[1] % _SPLASH_LANES
        return jnp.pad(rows, ((0, extra[0]), (0, extra[1])))[None]

    def run(interpret: bool, queries: Array, keys: Array) -> Array:
        lengths = queries.shape[1], keys.shape[1]
        names = "q", "kv", "q_dkv", "kv_dkv", "q_dq", "kv_dq"
        blocks: dict[str, Any] = {f"block_{name}": _SPLASH_BLOCK for name in names}
        kernel = splash_attention.make_splash_mha_single_device(
            splash_attention.MultiHeadMask([splash_attention.FullMask(lengths)]),
            block_sizes=splash_attention.BlockSizes(**blocks),
            interpret=interpret,
        )
        # Padding keys form a segment that no query is in.
        padding = (jnp.arange(lengths[1]) >= len(memory)).astype(jnp.int32)
        segments = splash_attention.SegmentIds(jnp.zeros(lengths[0], jnp.int32), padding)
        return kernel(queries, keys, keys, segments)

    result = jax.lax.platform_dependent(
        padded(queries),
        padded(memory),
        tpu=functools.partial(run, False),
        default=functools.partial(run, True),
    )
    return result[0, : len(queries), : queries.shape[1]]
