"""Sherbet: hyperbolic embeddings of the ICD tree, a graph layer, and self-supervised pretraining.

From "Self-Supervised Graph Learning with Hyperbolic Embedding for Temporal Health Event
Prediction".
"""

import dataclasses
import itertools

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, PyTree

from ehr_jax.batching.visit_batch import VisitBatch
from ehr_jax.layers.dropout import drop
from ehr_jax.layers.pooling import Salience, masked_softmax, pool_history
from ehr_jax.layers.sets import PerVisit, multi_hot, pool_sets
from ehr_jax.layers.sparse import take_rows
from ehr_jax.layers.streams import LabelHead, label_priors
from ehr_jax.model import Lesson, Loss, Model, ModelSpec, Output
from ehr_jax.settings import require_at_least, require_fraction
from ehr_jax.task import Examples
from ehr_jax.terminology.tree import LEVELS, ancestors
from shgt_jax.baselines.graphs import normalize_rows, training_counts
from shgt_jax.baselines.history import ATTENTION_WIDTH
from shgt_jax.baselines.hyperbolic import embed_tree
from shgt_jax.task import DiagnosisTask

_SELF_WEIGHT = 9
_NEGATIVE_SLOPE = 0.3
_TINY = 1e-7
_GLOROT = nn.initializers.glorot_uniform()


@dataclasses.dataclass(frozen=True)
class SherbetConfig:
    """Sherbet's settings.

    Attributes:
        width: The width of codes after the graph layer, of visits and of the history.
        code_width: The width of the hyperbolic embeddings.
        hyperbolic_epochs: The passes over the tree's nodes, before any other training.
        graph_dropout: The dropout rate on the embeddings.
        dropout: The dropout rate on the history's vector.
    """

    width: int = 64
    code_width: int = 128
    hyperbolic_epochs: int = 30
    graph_dropout: float = 0.2
    dropout: float = 0.02

    def __post_init__(self) -> None:
        require_at_least(self, 1, "width", "code_width")
        require_at_least(self, 0, "hyperbolic_epochs")
        require_fraction(self, "graph_dropout", "dropout")


def graph_and_tree(training: Examples, knowledge: object, config: object) -> PyTree:
    """Returns Sherbet's priors: the co-occurrence graph, the ICD tree and the labels' log-odds.

    For each level of the tree, `levels` has the index of each node's parent within the level above.
    The leaves are in the labels' order.
    """
    tree, shares = (
        ancestors(training.labels, "diagnosis"),
        normalize_rows(training_counts(training)),
    )
    graph = normalize_rows(shares + _SELF_WEIGHT * np.eye(len(shares), dtype=np.float32))
    nodes = [np.array([-1], np.int32), *map(np.unique, tree["paths"].T[:-1]), tree["paths"][:, -1]]
    levels = {
        f"level_{depth}": tree["parents"][own] - above[0]
        for depth, (above, own) in enumerate(itertools.pairwise(nodes))
    }
    return label_priors(training) | {"graph": graph, "tree": tree, "levels": levels}


class CodeGraph(nn.Module):
    """Applies one graph layer to the hyperbolic embeddings, and gives each code a pooling logit."""

    config: SherbetConfig

    @nn.compact
    def __call__(self, priors: PyTree) -> PyTree:
        config, tree = self.config, priors["tree"]

        def hyperbolic(key: PRNGKeyArray) -> Float[Array, "codes code_width"]:
            points = embed_tree(key, tree["parents"], config.code_width, config.hyperbolic_epochs)
            return take_rows(points, tree["paths"][:, -1])

        table = drop(self, self.param("table", hyperbolic), config.graph_dropout)
        # The graph's rows sum to one, so the narrowing affine map can come first.
        mapped = nn.Dense(config.width, kernel_init=_GLOROT, name="map")(table)
        codes = nn.relu(priors["graph"] @ mapped)
        salience = Salience(config.width, nonlinear=True, name="salience")(codes)
        return {"codes": codes, "salience": salience}


class VisitAttention(nn.Module):
    """Pools a history by attention over its visits and their features, ignoring their order."""

    @nn.compact
    def __call__(
        self, visits: PerVisit, seen: Bool[Array, "examples visits"]
    ) -> Float[Array, "examples width"]:
        def dense(name: str, width: int, rows: Array, *, bias: bool = True) -> Array:
            return nn.Dense(width, use_bias=bias, kernel_init=_GLOROT, name=name)(rows)

        width = visits.shape[1]
        visits = nn.leaky_relu(dense("visit", width, visits), _NEGATIVE_SLOPE)
        keys = dense("key", ATTENTION_WIDTH, visits)
        keys = jnp.tanh(keys * jax.lax.rsqrt((keys**2).sum(axis=1, keepdims=True) + _TINY))
        # The factor undoes the softmax's shrinking, which the heads would be slow to learn.
        beta = width * nn.softmax(dense("beta", width, keys, bias=False))
        return pool_history(beta * visits, dense("alpha", 1, keys, bias=False)[:, 0], seen)


class TreeDecoder(nn.Module):
    """Computes the pretraining loss of predicting a history's codes and all their ancestors.

    A node's probability is its parent's, times a predicted conditional probability.
    """

    @nn.compact
    def __call__(
        self,
        patients: Float[Array, "examples width"],
        targets: Float[Array, "examples codes"],
        levels: list[Int[Array, "_"]],
    ) -> Float[Array, " examples"]:
        truths = [targets.T]
        for parents, above in itertools.pairwise(levels[::-1]):
            truths.insert(0, jax.ops.segment_max(truths[0], parents, len(above)))
        log_p, total = jnp.zeros((1, len(patients))), jnp.zeros(len(patients))
        for depth, (parents, truth) in enumerate(zip(levels, truths, strict=True)):
            logits = nn.Dense(len(parents), kernel_init=_GLOROT, name=f"level_{depth}")(patients)
            log_p = nn.log_sigmoid(logits.T) + take_rows(log_p, parents)
            log_not_p = jnp.log(_TINY - jnp.expm1(log_p))
            total -= jnp.where(truth > 0, log_p, log_not_p).mean(axis=0)
        return total * sum(map(len, levels)) / len(levels)


class Sherbet(Model):
    """The whole model, with a decoder for pretraining and an output layer for prediction."""

    config: SherbetConfig

    def setup(self) -> None:
        self.graph, self.attention = CodeGraph(self.config), VisitAttention()
        self.decoder, self.output = TreeDecoder(), LabelHead()

    def context(self, priors: PyTree) -> PyTree:
        return self.graph(priors) | {"log_odds": priors["log_odds"]}

    def predict(self, context: PyTree, batch: VisitBatch) -> Output:
        patients = self.attention(_visits(context, batch), batch.seen)
        return Output(self.output(drop(self, patients, self.config.dropout), context["log_odds"]))

    def pretraining_loss(self, priors: PyTree, batch: VisitBatch, lesson: Lesson) -> Loss:
        """Adds the target visit to the history, and reconstructs all of that history's codes."""
        context = self.context(priors)
        last = masked_softmax(context["salience"][None, :], lesson.truth) @ context["codes"]
        seen = jnp.hstack([batch.seen, jnp.eye(len(last), dtype=bool)])
        patients = self.attention(jnp.vstack([_visits(context, batch), last]), seen)
        history = multi_hot(batch.codes["diagnosis"], batch.visits, self.labels)
        targets = seen.astype(last.dtype) @ jnp.vstack([history, lesson.truth.astype(last.dtype)])
        levels = [priors["levels"][f"level_{depth}"] for depth in range(LEVELS)]
        return lesson.mean(self.decoder(patients, targets, levels))


def _visits(context: PyTree, batch: VisitBatch) -> PerVisit:
    sets = batch.codes["diagnosis"]
    codes, salience = (take_rows(context[name], sets.codes) for name in ("codes", "salience"))
    return pool_sets(codes, salience, sets, batch.visits)


SPEC = ModelSpec(
    name="sherbet",
    task=DiagnosisTask(),
    config=SherbetConfig,
    module=Sherbet,
    priors=graph_and_tree,
    preset=lambda dataset: {
        "diagnoses_only": True,
        "learning_rate": 0.002,
        "averaging": 0.99,
        "pretraining_epochs": 10,
    },
)
