"""The network of `shgt_plus` and `csrec_plus`, with a gate that copies codes from the history.

Weights on features that a source may lack, such as age, start at zero. If training never sees the
feature they stay there, so a new patient who has it is not scored by untrained weights.
"""

import dataclasses
import functools
from typing import NamedTuple

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PyTree

from ehr_jax.batching.features import OwnLabels, Prominence, Recurrence, Traits
from ehr_jax.batching.visit_batch import VisitBatch
from ehr_jax.layers.dropout import drop
from ehr_jax.layers.pooling import history_mean
from ehr_jax.layers.sets import emphasize, set_sum
from ehr_jax.layers.sparse import take_rows
from ehr_jax.layers.tree import TreeEmbedding
from ehr_jax.model import Logits, Model, Output
from ehr_jax.settings import Settings, require_at_least, require_fraction
from ehr_jax.task import Examples
from ehr_jax.terminology.tree import ancestors

PARTS = Traits, Prominence, Recurrence
PRESET = {
    "learning_rate": 0.005,
    "weight_decay": 0.1,
    "batch_size": 512,
    "averaging": 0.995,
    "patience": 8,
}
VARIANTS: dict[str, Settings] = {
    "no_copying": {"copying": False},
    "no_ancestors": {"ancestors": False},
    "no_ranks": {"ranks": False},
    "no_traits": {"traits": False},
    "no_shrinking": {"shrinking": 0, "code_dropout": 0},
    "no_averaging": {"averaging": 0},
}
_ZeroDense = functools.partial(nn.Dense, use_bias=False, kernel_init=nn.initializers.zeros)


@dataclasses.dataclass(frozen=True)
class PlusConfig:
    """The settings that both plus models have.

    Attributes:
        width: The width of the embeddings. The hidden layer has twice that.
        dropout: The dropout rate on the hidden layer.
        code_dropout: The chance that training leaves a whole code out of a visit's vector.
        shrinking: The weight of the L2 penalty on embeddings.
        copying: Whether to use the copy gate.
        ancestors: Whether a code's embedding includes those of its ancestors.
        ranks: Whether to read the ranks of diagnoses and the order counts of drugs.
        traits: Whether to read age, sex and times.
    """

    width: int = 64
    dropout: float = 0.3
    code_dropout: float = 0.2
    shrinking: float = 0.002
    copying: bool = True
    ancestors: bool = True
    ranks: bool = True
    traits: bool = True

    def __post_init__(self) -> None:
        require_at_least(self, 2, "width")
        require_at_least(self, 0, "shrinking")
        require_fraction(self, "dropout", "code_dropout")


def priors(training: Examples, *unused: object) -> PyTree:
    """Returns the code tree of each kind of input, and the labels' training log-odds."""
    visits = training.inputs
    trees = {kind: ancestors(visits.vocabularies[kind], kind) for kind in visits.kinds}
    return {"trees": trees, "log_odds": training.log_odds}


class Context(NamedTuple):
    """The part of the network's work that does not depend on the batch.

    Attributes:
        tables: The embeddings of each kind of input, and of the labels for `output` and `gate`.
        norm: The squared norm of the embeddings' parameters.
        priors: The result of `priors`.
    """

    tables: dict[str, Float[Array, "codes width"]]
    norm: Float[Array, ""]
    priors: PyTree


class Tables(nn.Module):
    """Builds every embedding table from its code tree."""

    config: PlusConfig
    label_kind: str

    @nn.compact
    def __call__(self, priors: PyTree) -> Context:
        width, trees = self.config.width, priors["trees"]
        wanted = {kind: (tree, width) for kind, tree in trees.items()}
        wanted["output"] = trees[self.label_kind], width
        if self.config.copying:
            wanted["gate"] = trees[self.label_kind], width // 2
        tables, norm = {}, jnp.zeros(())
        for name, (tree, size) in wanted.items():
            tables[name], own_norm = TreeEmbedding(size, self.config.ancestors, name=name)(tree)
            norm += own_norm
        return Context(tables, norm, priors)


class VisitEncoder(nn.Module):
    """Sums a visit's embeddings of each kind, and divides by the square root of their number."""

    config: PlusConfig

    @nn.compact
    def __call__(self, context: Context, batch: VisitBatch) -> Float[Array, "kinds visits width"]:
        visits = []
        for kind, sets in sorted(batch.codes.items()):
            codes = take_rows(context.tables[kind], sets.codes)
            if kind in batch.parts["prominence"] and self.config.ranks:
                codes = emphasize(codes, batch.parts["prominence"][kind])
            ones = jnp.ones((len(codes), 1))
            sums = set_sum(codes * drop(self, ones, self.config.code_dropout), sets, batch.visits)
            visits.append(sums / jnp.sqrt(jnp.maximum(set_sum(ones, sets, batch.visits), 1)))
        return jnp.stack(visits)


class CopyGate(nn.Module):
    """Computes a bonus for the logit of each label that is already in an example's history.

    The bonus depends on the label, on how it has recurred, and on the patient.
    """

    config: PlusConfig

    @nn.compact
    def __call__(
        self,
        context: Context,
        evidence: Logits,
        patients: Float[Array, "examples hidden"],
        traits: Float[Array, "examples traits"],
        own: OwnLabels,
    ) -> Float[Array, " pairs"]:
        config, labels = self.config, take_rows(context.tables["gate"], own.labels)
        width, examples = labels.shape[1], jnp.minimum(own.examples, len(patients) - 1)
        log_odds = take_rows(context.priors["log_odds"], own.labels)
        scores = jnp.stack([log_odds / 3 + 1.5, evidence[examples, own.labels]], axis=1)
        unread = Recurrence.RANKS * (not config.ranks) + Recurrence.TIMES * (not config.traits)
        recurrence = jnp.delete(own.recurrence, np.array(unread, int), axis=1)
        hidden = labels + nn.Dense(width)(scores) + _ZeroDense(width)(3 * recurrence)
        hidden += take_rows(nn.Dense(width)(patients) + _ZeroDense(width)(traits), examples)
        learned = _ZeroDense(1, use_bias=True)(jnp.hstack([nn.gelu(hidden), scores, recurrence]))
        # Training starts from about what `repeat` does, which a small cohort cannot improve on.
        newest, recency = own.recurrence[:, 0], own.recurrence[:, Recurrence.RECENCY]
        return learned[:, 0] + 0.5 + 1.5 * newest + recency - log_odds / 2


class Head(nn.Module):
    """Computes what an example's history adds to each label's training log-odds.

    It reads the newest visit, and a mean of all visits whose weights decay at a learned rate.
    """

    config: PlusConfig

    @nn.compact
    def __call__(
        self, context: Context, visits: Float[Array, "visits inputs"], batch: VisitBatch
    ) -> Logits:
        config, output = self.config, context.tables["output"]
        forgetting = nn.softplus(self.param("forgetting", nn.initializers.constant(-1.0), ()))
        weights = jnp.where(batch.seen, jnp.exp(-forgetting * batch.ago.astype(visits.dtype)), 0.0)
        history = jnp.hstack([take_rows(visits, batch.newest), history_mean(visits, weights)])
        traits = take_rows(batch.parts["traits"], batch.newest) * float(config.traits)
        if "turnover" in batch.parts:
            traits = jnp.hstack([traits, take_rows(batch.parts["turnover"], batch.newest)])
        hidden = nn.Dense(2 * config.width)(history) + _ZeroDense(2 * config.width)(traits)
        hidden = drop(self, nn.gelu(hidden), config.dropout)
        evidence = nn.Dense(config.width)(jnp.hstack([hidden, history])) @ output.T
        evidence += self.param("bias", nn.initializers.zeros, (1, len(output)))
        if not config.copying:
            return evidence
        own = batch.parts["own"]
        bonus = CopyGate(config, name="gate")(context, evidence, hidden, traits, own)
        has_own = jnp.zeros((len(evidence), 1)).at[own.examples].set(1.0, mode="drop")
        evidence -= self.param("novelty_cost", nn.initializers.ones, ()) * has_own
        return evidence.at[own.examples, own.labels].add(bonus, mode="drop")


class Plus(Model):
    """The plus network. A logit is the label's training log-odds plus the output of `Head`."""

    config: PlusConfig

    def setup(self) -> None:
        self.tables = Tables(self.config, self.label_kind)
        self.encoder, self.head = VisitEncoder(self.config), Head(self.config)

    def context(self, priors: PyTree) -> Context:
        return self.tables(priors)

    def predict(self, context: Context, batch: VisitBatch) -> Output:
        evidence = self.head(context, jnp.hstack(list(self.encoder(context, batch))), batch)
        logits = context.priors["log_odds"][None] + evidence
        return Output(logits, self.config.shrinking * context.norm)
