"""GAMENet (Shang et al., 2019): a query into a memory of drug graphs and of earlier visits."""

import dataclasses
from collections.abc import Mapping

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float

from csrec_jax.baselines.clinical import SMALL_STD, clinical_kinds
from csrec_jax.baselines.drug_graphs import Adjacency, DrugGraphs, drug_graphs
from csrec_jax.baselines.losses import BCE_ONLY, DrugLossConfig, switched_loss
from csrec_jax.task import MedicationTask
from ehr_jax.batching.lanes import Forward
from ehr_jax.batching.visit_batch import VisitBatch, batcher_with
from ehr_jax.layers.pooling import masked_softmax
from ehr_jax.layers.recurrent import HistoryGRU
from ehr_jax.layers.sets import CodeEmbedding, multi_hot, set_mean
from ehr_jax.layers.sparse import take_rows
from ehr_jax.model import Lesson, Loss, Model, ModelSpec, Output
from ehr_jax.settings import require_at_least, require_fraction


@dataclasses.dataclass(frozen=True)
class GAMENetConfig(DrugLossConfig):
    """GAMENet's settings, beyond those of its loss. `dropout` acts on each code's embedding."""

    margin_weight: float = 0.1
    width: int = 64
    dropout: float = 0.5

    def __post_init__(self) -> None:
        super().__post_init__()
        require_at_least(self, 1, "width")
        require_fraction(self, "dropout")


class GAMENet(Model):
    """The whole model. GRUs over diagnoses and procedures make a query, which reads two memories.

    The memory bank holds the drugs' graph embeddings. The dynamic memory maps the queries of
    earlier visits to their drugs.
    """

    config: GAMENetConfig

    def setup(self) -> None:
        width, dropout = self.config.width, self.config.dropout
        self.graphs = DrugGraphs(width)
        self.embed = {
            kind: CodeEmbedding(self.sizes[kind], width, SMALL_STD, dropout)
            for kind in clinical_kinds(self.sizes)
        }
        self.history, self.query = HistoryGRU(2 * width), nn.Dense(width)
        self.hidden, self.output = nn.Dense(2 * width), nn.Dense(self.labels)

    def context(self, priors: Mapping[str, Adjacency]) -> Float[Array, "labels width"]:
        return self.graphs(priors["together"], priors["ddi"])

    def predict(self, context: Float[Array, "labels width"], batch: VisitBatch) -> Output:
        means = [
            set_mean(embed(batch.codes[kind]), batch.codes[kind], batch.visits)
            for kind, embed in self.embed.items()
        ]
        states = self.history(jnp.stack(means), batch)
        queries = self.query(nn.relu(states.reshape(batch.visits, -1)))
        query = take_rows(queries, batch.newest)
        from_bank = nn.softmax(query @ context.T)

        # A row holds the drugs of the visit before it, so its key is that visit's query.
        earlier = batch.seen & (batch.positions > 0)[None, :]
        attention = masked_softmax(query @ jnp.roll(queries, 1, axis=0).T, earlier)
        past_drugs = attention @ multi_hot(batch.codes["medication"], batch.visits, self.labels)
        from_history = jnp.where(earlier.any(axis=1, keepdims=True), past_drugs, from_bank)

        joined = jnp.hstack([query, from_bank @ context, from_history @ context])
        return Output(self.output(nn.relu(self.hidden(nn.relu(joined)))))

    def loss(self, priors: Mapping[str, Adjacency], batch: VisitBatch, lesson: Lesson) -> Loss:
        logits = self(priors, batch).logits
        return switched_loss(logits, priors["ddi"], lesson, self.config, self.make_rng("noise"))


SPEC = ModelSpec(
    name="gamenet",
    task=MedicationTask(),
    config=GAMENetConfig,
    module=GAMENet,
    priors=lambda training, interactions, config: drug_graphs(training, interactions, counts=False),
    batcher=batcher_with(Forward),
    preset=lambda dataset: {"learning_rate": 0.004},
    variants={"bce_only": BCE_ONLY},
)
