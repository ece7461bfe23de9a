"""Gradient-boosted trees over pairs of an example and a label, on top of a ridge regression."""

import dataclasses
import functools
from collections.abc import Iterator

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PyTree
from scipy import sparse

from ehr_jax.batching.features import Prominence, Recurrence, Traits
from ehr_jax.batching.visit_batch import VisitBatch, VisitBatcher, batcher_with
from ehr_jax.layers import hardware
from ehr_jax.layers.forest import forest_logits
from ehr_jax.layers.sets import multi_hot
from ehr_jax.model import Model, ModelSpec, Output, rarity_lift
from ehr_jax.models.boosting import fit_forest
from ehr_jax.models.ridge import fit_ridge
from ehr_jax.settings import Settings, require, require_at_least, require_fraction
from ehr_jax.task import Examples, Task
from ehr_jax.terminology.tree import ancestors

_FOLDS = 5
_MOST_PAIRS = 4_000_000
_BATCHER = batcher_with(Traits, Prominence, Recurrence)
_Batches = Iterator[tuple[VisitBatch, Int[np.ndarray, " slots"]]]


@dataclasses.dataclass(frozen=True)
class GBDTConfig:
    """The settings of `gbdt`.

    Attributes:
        trees: The most trees. A tenth of the pairs is held out for early stopping.
        leaves: The most leaves in a tree.
        shrinkage: The learning rate of boosting.
        candidates: How many labels the trees score for an example. The others rank below them.
        ridge: The linear model's L2 penalty.
        decay: The linear model weighs a visit by this, to the power of the visits since.
        rarity: See `rarity_lift`.
    """

    trees: int = 400
    leaves: int = 31
    shrinkage: float = 0.06
    candidates: int = 64
    ridge: float = 100.0
    decay: float = 0.7
    rarity: float = 0.0

    def __post_init__(self) -> None:
        require_at_least(self, 1, "trees", "candidates")
        require_at_least(self, 2, "leaves")
        require_at_least(self, 0, "decay")
        require_fraction(self, "rarity")
        for name in "shrinkage", "ridge":
            require(self, name, getattr(self, name) > 0, "above 0")


class GBDT(Model):
    """A two-stage ranker: a ridge regression picks candidate labels, and trees rescore them."""

    config: GBDTConfig

    def design(self, batch: VisitBatch) -> Float[Array, "examples inputs"]:
        """The linear model's input: recent codes, with leading diagnoses counting more."""
        weights = jnp.where(batch.seen, self.config.decay**batch.ago, 0.0)
        weights /= jnp.sqrt(weights.sum(axis=1, keepdims=True))
        columns = [jnp.ones((len(weights), 1)), batch.parts["traits"][batch.newest]]
        for kind, sets in batch.codes.items():
            visits = multi_hot(sets, batch.visits, self.sizes[kind])
            if kind in batch.parts["prominence"]:
                visits = visits.at[sets.visits, sets.codes].add(batch.parts["prominence"][kind] / 2)
            columns.append(weights @ visits)
        return jnp.hstack(columns)

    def pairs(
        self, linear: PyTree, priors: PyTree, batch: VisitBatch
    ) -> tuple[
        Array, Int[Array, "examples candidates"], Float[Array, "examples candidates features"]
    ]:
        """Every label's linear score, the candidate labels, and the trees' features for each."""
        own, count = batch.parts["own"], len(batch.newest)
        scores = linear["frequency"][None] + self.design(batch) @ linear["weights"]
        recurrence = jnp.zeros((count, self.labels, own.recurrence.shape[1]))
        recurrence = recurrence.at[own.examples, own.labels].set(own.recurrence, mode="drop")
        recency = recurrence[..., Recurrence.RECENCY]
        _, chosen = jax.lax.top_k(scores + recency, min(self.config.candidates, self.labels))
        pick = functools.partial(jnp.take_along_axis, indices=chosen, axis=1)
        by_pair = [pick(scores), pick(scores) / (linear["frequency"][chosen] + 1e-4)]
        by_pair += [linear["frequency"][chosen], linear["persistence"][chosen]]
        for nodes in priors["paths"].T[:-1]:
            relatives = jnp.zeros((count, len(priors["parents"]))).at[:, nodes].add(recency)
            by_pair.append(pick(relatives[:, nodes] - recency))
        totals = [recency.sum(axis=1), recurrence[..., 0].sum(axis=1), scores.max(axis=1)]
        by_example = jnp.hstack([batch.parts["traits"][batch.newest], jnp.stack(totals, axis=1)])
        features = [
            jnp.stack(by_pair, axis=-1),
            jnp.take_along_axis(recurrence, chosen[..., None], axis=1),
            jnp.repeat(by_example[:, None], chosen.shape[1], axis=1),
        ]
        return scores, chosen, jnp.concatenate(features, axis=-1)

    def predict(self, context: PyTree, batch: VisitBatch) -> Output:
        params = self.variables["params"]
        scores, chosen, features = self.pairs(params["linear"], context, batch)
        rows = features.reshape(-1, features.shape[-1])
        logits = forest_logits(params["forest"], rows).reshape(chosen.shape)
        others = logits.min(axis=1, keepdims=True) + nn.log_sigmoid(100 * scores - 3)
        logits = others.at[jnp.arange(len(chosen))[:, None], chosen].set(logits)
        return Output(logits + rarity_lift(context["log_odds"], self.config.rarity)[None])

    @nn.nowrap
    def ranking_offsets(self, priors: PyTree) -> list[float]:
        return rarity_lift(priors["log_odds"], self.config.rarity).tolist()


def fit(model: Model, priors: PyTree, examples: Examples, seed: int) -> PyTree:
    """Fits the ridge regression and the trees, and returns the model's parameters.

    The trees learn from out-of-fold linear scores, each fitted without that patient.
    """
    assert isinstance(model, GBDT)
    config, rng = model.config, np.random.default_rng(seed)
    batcher, truth = _BATCHER(examples, 512), examples.targets.astype(bool).astype(np.float32)
    fold = rng.permutation(len(examples.inputs.lengths)) % _FOLDS
    design, had = _ridge_inputs(model, _batches(batcher, fold >= 0), truth.shape)

    def linear(kept: Bool[np.ndarray, " examples"]) -> PyTree:
        return fit_ridge(design[kept], truth[kept], had[kept], config.ridge)

    pairs = hardware.jit(functools.partial(model.apply, {}, method="pairs"))
    share = _MOST_PAIRS / (len(examples) * min(config.candidates, model.labels))
    sampled = rng.random(len(fold)) < share
    features, outcomes = [], []
    for held_out in np.unique(fold[sampled]):
        others = jax.device_put(linear(fold[examples.patient] != held_out))
        for batch, slots in _batches(batcher, sampled & (fold == held_out)):
            _, chosen, found = (np.asarray(a)[slots >= 0] for a in pairs(others, priors, batch))
            present = truth[slots[slots >= 0]].toarray() > 0
            features.append(found.reshape(-1, found.shape[-1]))
            outcomes.append(np.take_along_axis(present, chosen, axis=1).ravel())
    forest = fit_forest(
        np.concatenate(features),
        np.concatenate(outcomes),
        trees=config.trees,
        leaves=config.leaves,
        shrinkage=config.shrinkage,
        seed=seed,
    )
    return {"linear": linear(np.ones(len(examples), bool)), "forest": forest}


def _batches(batcher: VisitBatcher, patients: Bool[np.ndarray, " patients"]) -> _Batches:
    return (batcher.batch(*planned) for planned in batcher.packer.plan(patients))


def _ridge_inputs(
    model: GBDT, batches: _Batches, shape: tuple[int, int]
) -> tuple[sparse.csr_array, sparse.csr_array]:
    """Every example's `design`, and which labels its history holds."""
    design = hardware.jit(functools.partial(model.apply, {}, method="design"))
    examples, rows, cells = [], [], []
    for batch, slots in batches:
        examples.append(slots[slots >= 0])
        rows.append(sparse.csr_array(np.asarray(design(batch))[slots >= 0]))
        own = batch.parts["own"]
        real = own.examples < len(slots)
        cells.append([slots[own.examples[real]], own.labels[real]])
    order, where = np.concatenate(examples).argsort(), np.hstack(cells)
    had = sparse.csr_array((np.ones(where.shape[1]), where), shape=shape)
    return sparse.vstack(rows, format="csr")[order], had


def _priors(training: Examples, *unused: object) -> PyTree:
    return {**ancestors(training.labels, training.label_kind), "log_odds": training.log_odds}


def spec(task: Task, preset: Settings, module: type[GBDT] = GBDT) -> ModelSpec:
    """The `gbdt` model for a task, with that task's departures from the default settings."""
    return ModelSpec(
        name="gbdt",
        task=task,
        config=GBDTConfig,
        module=module,
        priors=_priors,
        batcher=_BATCHER,
        preset=lambda dataset: preset,
        fit=fit,
    )
