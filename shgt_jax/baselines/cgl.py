"""CGL: codes learn from a graph of patients and from a graph of their ICD tree.

From "Collaborative Graph Learning with Auxiliary Text for Temporal Event Prediction in
Healthcare", without the text, as in the released diagnosis script.
"""

import dataclasses

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PyTree

from ehr_jax.batching.lanes import Forward
from ehr_jax.batching.visit_batch import VisitBatch, batcher_with
from ehr_jax.cohort.cooccurrence import cooccurrence
from ehr_jax.cohort.visits import selector
from ehr_jax.layers.dropout import drop
from ehr_jax.layers.sets import set_mean
from ehr_jax.layers.sparse import ChunkedRows, chunk_rows, sparse_product, take_rows
from ehr_jax.layers.streams import LabelHead, label_priors
from ehr_jax.model import Model, ModelSpec, Output
from ehr_jax.settings import require, require_at_least, require_fraction
from ehr_jax.task import Examples
from ehr_jax.terminology.tree import LEVELS, ancestors
from shgt_jax.baselines.history import AttentiveGRU
from shgt_jax.task import DiagnosisTask

_EPSILON = 1e-3
_GLOROT = nn.initializers.glorot_uniform()
_MOST_PATIENTS = 20_000  # Every step encodes them all, so more would make an epoch quadratic.


@dataclasses.dataclass(frozen=True)
class CGLConfig:
    """CGL's settings.

    Attributes:
        width: A code's width, split among the tree's levels. The hidden graph layer has half.
        patient_width: A training patient's width. The hidden graph layer has twice that.
        state_width: The width of the GRU.
        dropout: The dropout rate on the history's vector.
    """

    width: int = 128
    patient_width: int = 16
    state_width: int = 200
    dropout: float = 0.2

    def __post_init__(self) -> None:
        require_at_least(self, 1, "width", "patient_width", "state_width")
        require(self, "width", self.width % LEVELS == 0, f"a multiple of {LEVELS}")
        require_fraction(self, "dropout")


def collaborative_graphs(training: Examples, knowledge: object, config: object) -> PyTree:
    """Returns CGL's priors: the patient-code graph, the ontology graph and the labels' log-odds.

    The ontology graph, `kinship`, is 0 for two codes that never share a visit. Otherwise it is 1
    plus the number of levels of the ICD tree that they share.
    """
    history, tree = training.inputs, ancestors(training.labels, "diagnosis")
    visits = history.codes["diagnosis"].astype(bool).astype(np.float32)
    ever = (selector(history.patient, len(history.lengths)).T @ visits).tocsr()
    if ever.shape[0] > _MOST_PATIENTS:
        ever = ever[np.sort(np.random.default_rng(0).permutation(ever.shape[0])[:_MOST_PATIENTS])]
    shared = sum(nodes[:, None] == nodes[None, :] for nodes in tree["paths"].T)
    return label_priors(training) | {
        "tree": tree,
        "kinship": np.where(cooccurrence(visits) > 0, 1 + shared, 0).astype(np.int8),
        "by_patient": chunk_rows(ever),
        "by_code": chunk_rows(ever.T.tocsr()),
    }


class Transform(nn.Module):
    """Computes ReLU(BatchNorm(Dense(x))). It always sees all nodes, so it keeps no running mean."""

    width: int

    @nn.compact
    def __call__(self, nodes: Float[Array, "nodes inputs"]) -> Float[Array, "nodes width"]:
        mapped = nn.Dense(self.width, use_bias=False, kernel_init=_GLOROT, name="map")(nodes)
        return nn.relu(nn.LayerNorm(_EPSILON, reduction_axes=0, name="norm")(mapped))


def _neighbour_mean(
    matrix: ChunkedRows, transpose: ChunkedRows, table: Float[Array, "columns width"]
) -> Float[Array, "rows width"]:
    return sparse_product(matrix, transpose, table) / jnp.maximum(matrix["sizes"], 1)


class CodeGraph(nn.Module):
    """Embeds the codes by two rounds of message passing from patients and from related codes."""

    config: CGLConfig

    @nn.compact
    def __call__(self, priors: PyTree) -> Float[Array, "codes width"]:
        width, patient_width = self.config.width, self.config.patient_width
        tree, by_patient, by_code = priors["tree"], priors["by_patient"], priors["by_code"]
        nodes = self.param("nodes", _GLOROT, (len(tree["parents"]), width // LEVELS))
        patients = self.param("patients", _GLOROT, (len(by_patient["sizes"]), patient_width))
        codes = take_rows(nodes, tree["paths"]).reshape(-1, width)
        links, totals = self._ontology_weights(priors["kinship"])

        def propagate(layer: int, codes: Array, patients: Array, outputs: int) -> Array:
            # The mean comes before the affine map, since there are more patients than codes.
            to_codes = nn.Dense(codes.shape[1], kernel_init=_GLOROT, name=f"to_codes_{layer}")
            messages = to_codes(_neighbour_mean(by_code, by_patient, patients))
            messages = jnp.where(by_code["sizes"] > 0, messages, 0.0) + links @ codes / totals
            return Transform(outputs, name=f"codes_{layer}")(codes + messages)

        to_patients = nn.Dense(patient_width, kernel_init=_GLOROT, name="to_patients")(codes)
        new_patients = patients + _neighbour_mean(by_patient, by_code, to_patients)
        new_patients = Transform(2 * patient_width, name="patients_1")(new_patients)
        return propagate(2, propagate(1, codes, patients, width // 2), new_patients, width)

    def _ontology_weights(
        self, kinship: Int[Array, "codes codes"]
    ) -> tuple[Float[Array, "codes codes"], Float[Array, "codes 1"]]:
        slope, offset = (self.param(n, _GLOROT, (1, len(kinship))) for n in ("slope", "offset"))
        links = jax.nn.sigmoid(slope * kinship.astype(slope.dtype) + offset)
        return links, links.sum(axis=1, keepdims=True)


class CGL(Model):
    """The whole model. A visit is the mean of its codes, and `AttentiveGRU` reads the visits."""

    config: CGLConfig

    def setup(self) -> None:
        self.graph, self.output = CodeGraph(self.config), LabelHead()
        self.history = AttentiveGRU(self.config.state_width)

    def context(self, priors: PyTree) -> PyTree:
        return {"codes": self.graph(priors), "log_odds": priors["log_odds"]}

    def predict(self, context: PyTree, batch: VisitBatch) -> Output:
        sets = batch.codes["diagnosis"]
        visits = set_mean(take_rows(context["codes"], sets.codes), sets, batch.visits)
        patients = drop(self, self.history(visits, batch), self.config.dropout)
        return Output(self.output(patients, context["log_odds"]))


SPEC = ModelSpec(
    name="cgl",
    task=DiagnosisTask(),
    config=CGLConfig,
    module=CGL,
    priors=collaborative_graphs,
    batcher=batcher_with(Forward),
    preset=lambda dataset: {"diagnoses_only": True, "learning_rate": 0.003, "averaging": 0.99},
)
