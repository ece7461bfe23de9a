"""Masked multi-head attention between small sets, such as a visit's codes or a history's visits."""

from typing import NamedTuple

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from ehr_jax.layers.dropout import drop
from ehr_jax.layers.pooling import masked_softmax

Mask = Bool[Array | np.ndarray, "*#sets #queries #keys"]


class Projected(NamedTuple):
    """Keys and values after their linear maps, split by head."""

    keys: Float[Array, "*sets heads keys features"]
    values: Float[Array, "*sets heads keys features"]


class SetAttention(nn.Module):
    """Multi-head scaled dot-product attention. It sows its weights as `attention`.

    A mask has as many axes as the queries, and is true where a query may attend to a key. A query
    that may attend to none gets zeros, before the output map.

    Attributes:
        width: The width of the result, which `heads` must divide.
        heads: The number of heads.
        bias: Whether the linear maps have a bias.
        output: Whether a linear map follows the concatenated heads.
        dropout: The dropout rate on the attention weights.
    """

    width: int
    heads: int = 1
    bias: bool = True
    output: bool = True
    dropout: float = 0.0

    def setup(self) -> None:
        glorot = nn.initializers.glorot_uniform()
        self.query, self.key, self.value, self.out = (
            nn.Dense(self.width, use_bias=self.bias, kernel_init=glorot) for _ in range(4)
        )

    def __call__(
        self,
        queries: Float[Array, "*sets queries inputs"],
        keys: Float[Array, "*sets keys key_inputs"],
        mask: Mask | None = None,
    ) -> Float[Array, "*sets queries width"]:
        return self.attend(queries, self.project(keys), mask)

    def project(self, keys: Float[Array, "*sets keys key_inputs"]) -> Projected:
        """Computes keys and values once, for a decoder that attends to them at every step."""
        return Projected(self._by_head(self.key(keys)), self._by_head(self.value(keys)))

    def attend(
        self,
        queries: Float[Array, "*sets queries inputs"],
        projected: Projected,
        mask: Mask | None = None,
    ) -> Float[Array, "*sets queries width"]:
        """Attends to keys and values that `project` has computed."""
        by_head = self._by_head(self.query(queries))
        logits = by_head @ projected.keys.mT * by_head.shape[-1] ** -0.5
        if mask is None:
            weights = nn.softmax(logits)
        else:
            weights = masked_softmax(logits, jnp.expand_dims(mask, -3))
        self.sow("intermediates", "attention", weights)
        attended = (drop(self, weights, self.dropout) @ projected.values).swapaxes(-2, -3)
        joined = attended.reshape(*attended.shape[:-2], self.width)
        return self.out(joined) if self.output else joined

    def _by_head(
        self, rows: Float[Array, "*sets rows width"]
    ) -> Float[Array, "*sets heads rows features"]:
        return rows.reshape(*rows.shape[:-1], self.heads, self.width // self.heads).swapaxes(-2, -3)
