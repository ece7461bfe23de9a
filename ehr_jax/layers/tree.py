"""Embeddings that related codes share through their ancestors in the ICD or ATC tree."""

import flax.linen as nn
from jaxtyping import Array, Float, PyTree

from ehr_jax.layers.sparse import take_rows


class TreeEmbedding(nn.Module):
    """Embeds each code as its own vector plus, if `shared`, the vectors of its ancestors."""

    width: int
    shared: bool = True

    @nn.compact
    def __call__(self, tree: PyTree) -> tuple[Float[Array, "codes width"], Float[Array, ""]]:
        """Returns the codes' embeddings, and the squared norm of all the nodes' vectors.

        Penalising that norm pulls a rare code towards its relatives. `tree` is the result of
        `ehr_jax.terminology.tree.ancestors`.
        """
        levels = tree["paths"].T if self.shared else tree["paths"].T[-1:]
        nodes = self.param(
            "nodes", nn.initializers.normal(0.05), (len(tree["parents"]), self.width)
        )
        return take_rows(nodes, levels).sum(axis=0), (nodes**2).sum()
