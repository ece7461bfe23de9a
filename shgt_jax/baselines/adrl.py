"""ADRL: a code has a global view from a graph of diagnoses, and a local view from its visit.

From "Enhancing Diagnosis Prediction with Adaptive Disease Representation Learning".
"""

import dataclasses

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PyTree

from ehr_jax.batching.lanes import Forward
from ehr_jax.batching.padded_codes import CodePadding
from ehr_jax.batching.visit_batch import VisitBatch, batcher_with
from ehr_jax.layers.dropout import drop
from ehr_jax.layers.pooling import Salience
from ehr_jax.layers.set_attention import SetAttention
from ehr_jax.layers.sets import PerVisit, pool_sets, set_sum
from ehr_jax.layers.sparse import take_rows
from ehr_jax.layers.streams import LabelHead, label_priors
from ehr_jax.model import Lesson, Loss, Model, ModelSpec, Output, cross_entropy
from ehr_jax.settings import require, require_at_least, require_fraction
from ehr_jax.task import Examples
from shgt_jax.baselines.graphs import pruned, training_counts
from shgt_jax.baselines.history import AttentiveGRU
from shgt_jax.task import DiagnosisTask

Codes = Float[Array, "codes width"]
# The released code sums the contrastive loss over a batch of this many patients.
_PUBLISHED_BATCH = 32
_SALIENCE_WIDTH = 64
_TINY = 1e-12
_GLOROT = nn.initializers.glorot_uniform()


@dataclasses.dataclass(frozen=True)
class ADRLConfig:
    """ADRL's settings.

    Attributes:
        width: The width of a code in each view, and the rank of the learned graph.
        state_width: The width of the GRU.
        layers: The number of graph layers. Each reads the embeddings, so this is the weight of a
            code's neighbours against the code itself.
        perturbation: The learned graph's weight in the second global view.
        contrast_weight: The weight of the contrastive loss.
        temperature: The temperature of the contrastive loss.
        attention_dropout: The dropout rate on the weights of the attention within a visit.
        dropout: The dropout rate on the history's vector.
    """

    width: int = 128
    state_width: int = 200
    layers: int = 3
    perturbation: float = 0.05
    contrast_weight: float = 0.005
    temperature: float = 0.1
    attention_dropout: float = 0.4
    dropout: float = 0.2

    def __post_init__(self) -> None:
        require_at_least(self, 1, "width", "state_width")
        require_at_least(self, 0, "layers", "perturbation", "contrast_weight")
        require(self, "temperature", self.temperature > 0, "above 0")
        require_fraction(self, "attention_dropout", "dropout")


def count_graph(training: Examples, knowledge: object, config: object) -> PyTree:
    """Returns ADRL's priors: the labels' log-odds, and their pruned co-occurrence counts."""
    return label_priors(training) | {"graph": pruned(training_counts(training))}


class GlobalViews(nn.Module):
    """Computes two global views of every code by propagating embeddings over graphs.

    `global` uses the co-occurrence graph, and `perturbed` adds a learned graph of low rank to it.
    The embeddings themselves are returned as `table`.
    """

    config: ADRLConfig

    @nn.compact
    def __call__(self, graph: Float[Array, "codes codes"]) -> dict[str, Codes]:
        config = self.config
        table, left, right = (
            self.param(name, _GLOROT, (len(graph), config.width))
            for name in ("table", "left", "right")
        )
        norm = nn.LayerNorm(name="norm")

        def view(messages: Codes) -> Codes:
            return norm((table + config.layers * messages) / (config.layers + 1))

        messages, learned = graph @ table, (graph @ left) @ ((graph @ right).T @ table)
        perturbed = view(messages + config.perturbation * learned)
        return {"table": table, "global": view(messages), "perturbed": perturbed}


def contrastive_loss(perturbed: Codes, plain: Codes, temperature: float) -> Float[Array, " codes"]:
    """Returns each code's InfoNCE loss for matching its perturbed view to its plain one."""
    perturbed, plain = (
        view * jax.lax.rsqrt((view**2).sum(axis=1, keepdims=True) + _TINY)
        for view in (perturbed, plain)
    )
    perturbed /= temperature
    return nn.logsumexp(perturbed @ plain.T, axis=1) - (perturbed * plain).sum(axis=1)


class VisitEncoder(nn.Module):
    """Encodes a visit by attention pooling of its codes' local and global views.

    The local view comes from self-attention among the visit's codes.
    """

    config: ADRLConfig

    @nn.compact
    def __call__(self, context: PyTree, batch: VisitBatch) -> PerVisit:
        sets, grid = batch.codes["diagnosis"], batch.parts["padded_codes"]["diagnosis"]
        width, rate = self.config.width, self.config.attention_dropout
        attend = SetAttention(width, bias=False, output=False, dropout=rate, name="attend")
        own = take_rows(context["table"], sets.codes)
        laid_out = take_rows(own, grid.entries)
        attended = attend(laid_out, laid_out, grid.present[:, None, :]).reshape(-1, width)
        local = nn.LayerNorm(name="norm")(own + take_rows(attended, grid.cells))
        codes = jnp.hstack([local, take_rows(context["global"], sets.codes)])
        salience = Salience(_SALIENCE_WIDTH, name="salience")(codes)
        return pool_sets(codes, salience, sets, batch.visits)


class ADRL(Model):
    """The whole model, which predicts from the newest visit and a GRU's summary of the history."""

    config: ADRLConfig

    def setup(self) -> None:
        self.views, self.visit = GlobalViews(self.config), VisitEncoder(self.config)
        self.history, self.output = AttentiveGRU(self.config.state_width), LabelHead()
        self.merge = nn.Dense(self.config.state_width, use_bias=False, kernel_init=_GLOROT)

    def context(self, priors: PyTree) -> PyTree:
        return self.views(priors["graph"]) | {"log_odds": priors["log_odds"]}

    def predict(self, context: PyTree, batch: VisitBatch) -> Output:
        visits = self.visit(context, batch)
        both = jnp.hstack([self.history(visits, batch), take_rows(visits, batch.newest)])
        patients = drop(self, self.merge(both), self.config.dropout)
        return Output(self.output(patients, context["log_odds"]))

    def loss(self, priors: PyTree, batch: VisitBatch, lesson: Lesson) -> Loss:
        context, sets = self.context(priors), batch.codes["diagnosis"]
        by_code = contrastive_loss(context["perturbed"], context["global"], self.config.temperature)
        by_visit = set_sum(take_rows(by_code, sets.codes), sets, batch.visits)
        by_patient = jnp.where(batch.seen, by_visit[None, :], 0.0).sum(axis=1)
        errors = cross_entropy(self.predict(context, batch).logits, lesson.truth)
        return lesson.mean(errors + self.config.contrast_weight * _PUBLISHED_BATCH * by_patient)


SPEC = ModelSpec(
    name="adrl",
    task=DiagnosisTask(),
    config=ADRLConfig,
    module=ADRL,
    priors=count_graph,
    batcher=batcher_with(CodePadding, Forward),
    preset=lambda dataset: {"diagnoses_only": True, "learning_rate": 0.003, "averaging": 0.99},
)
