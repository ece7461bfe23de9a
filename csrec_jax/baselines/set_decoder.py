"""The base of models that decode a set of drugs one by one, as a sequence of tokens.

A token is a drug's index, or the index after the last drug, which means START as an input and END
as an output. One `step` method serves both teacher forcing and beam search.
"""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PyTree

from ehr_jax.batching.visit_batch import VisitBatch
from ehr_jax.layers.scan import scan
from ehr_jax.layers.sparse import take_rows
from ehr_jax.model import Lesson, Loss, Model, Output, set_logits
from ehr_jax.settings import require_at_least
from ehr_jax.task import Examples

Tokens = Int[Array, "examples beams"]
Decoded = Bool[Array, "examples beams labels"]
LogProbabilities = Float[Array, "examples beams tokens"]


@dataclasses.dataclass(frozen=True)
class DecoderConfig:
    """The settings that all set decoders have. A `beam_width` of 1 is greedy search."""

    width: int = 64
    beam_width: int = 1

    def __post_init__(self) -> None:
        require_at_least(self, 1, "width", "beam_width")


def sequence_priors(training: Examples, *, rare_first: bool = False) -> dict[str, np.ndarray]:
    """Returns the priors that a `SetDecoder` needs.

    `order` is the order in which training lists a set's tokens, with END last. `steps` counts
    enough decoding steps for the largest training set and END.
    """
    labels = len(training.labels)
    drugs = np.argsort(training.frequency, kind="stable") if rare_first else np.arange(labels)
    return {
        "order": np.append(drugs, labels).astype(np.int32),
        "steps": np.arange(np.diff(training.targets.indptr).max() + 1, dtype=np.int32),
    }


class _Beams(NamedTuple):
    """The state of a beam search.

    `peaks` has the highest probability that each drug had at any step where it could be chosen.
    """

    state: PyTree
    tokens: Tokens
    decoded: Decoded
    ended: Bool[Array, "examples beams"]
    scores: Float[Array, "examples beams"]
    peaks: Float[Array, "examples beams labels"]


class SetDecoder(Model):
    """A model that decodes drugs one at a time. A subclass defines `encode` and `step`.

    Its priors and its context must both hold the result of `sequence_priors`.
    """

    def encode(self, context: PyTree, batch: VisitBatch) -> tuple[PyTree, PyTree]:
        """Returns what every step reads, and the decoder's first state.

        The state's arrays are examples × 1 × ..., with an axis for beams. A decoder that needs no
        state returns None for it.
        """
        raise NotImplementedError

    def step(
        self, encoded: PyTree, state: PyTree, tokens: Tokens, decoded: Decoded
    ) -> tuple[PyTree, LogProbabilities]:
        """Returns the new state, and the log-probabilities of the next token.

        `tokens` has each beam's latest token, and `decoded` marks all its drugs so far.
        """
        raise NotImplementedError

    def loss(self, priors: PyTree, batch: VisitBatch, lesson: Lesson) -> Loss:
        """The negative log-likelihood of the true drugs in order, and then END."""
        encoded, state = self.encode(self.context(priors), batch)
        order, steps, end = priors["order"], priors["steps"][None, :], self.labels
        counts = jnp.asarray(lesson.truth)[:, order[:-1]].cumsum(axis=1)
        targets = take_rows(order, (counts[:, None, :] <= steps[..., None]).sum(axis=2))
        tokens = jnp.pad(targets[:, :-1], ((0, 0), (1, 0)), constant_values=end)
        decoded = jax.nn.one_hot(tokens, end, dtype=int).cumsum(axis=1) > 0
        if state is None:  # No step waits for another, so they run side by side like beams.
            log_p = self.step(encoded, None, tokens, decoded)[1]
        else:
            inputs = tokens.T[:, :, None], decoded.swapaxes(0, 1)[:, :, None]
            log_p = scan(self, lambda own, old, x: own.step(encoded, old, *x), state, inputs)[1]
            log_p = log_p[:, :, 0].swapaxes(0, 1)
        is_target = (
            jax.nn.one_hot(targets, end + 1, dtype=bool) & (steps <= counts[:, -1:])[..., None]
        )
        return lesson.mean(-jnp.where(is_target, log_p, 0.0).sum(axis=(1, 2)))

    def predict(self, context: PyTree, batch: VisitBatch) -> Output:
        """Runs a beam search on summed log-probabilities. No drug is decoded twice."""
        encoded, state = self.encode(context, batch)
        shape, steps = (len(batch.newest), self.config.beam_width), context["steps"]
        beams = _Beams(
            state=jax.tree.map(lambda leaf: leaf.repeat(shape[1], axis=1), state),
            tokens=jnp.full(shape, self.labels, jnp.int32),
            decoded=jnp.zeros((*shape, self.labels), bool),
            ended=jnp.zeros(shape, bool),
            scores=jnp.full(shape, -jnp.inf).at[:, 0].set(0.0),
            peaks=jnp.zeros((*shape, self.labels)),
        )

        def advance(own: SetDecoder, beams: _Beams, last: Array) -> tuple[_Beams, None]:
            state, log_p = own.step(encoded, beams.state, beams.tokens, beams.decoded)
            return _extend(beams._replace(state=state), log_p, last, self.empty_targets), None

        beams = scan(self, advance, beams, steps == steps[-1])[0]
        return Output(set_logits(beams.decoded[:, 0], beams.peaks[:, 0]))


def _extend(
    beams: _Beams, log_p: LogProbabilities, last: Bool[Array, ""], may_be_empty: bool
) -> _Beams:
    """Extends the beams by their best next tokens, and sorts them with the best first.

    A beam that has ended keeps its score. The `last` step ends every beam.
    """
    examples, width, end = beams.decoded.shape
    ended = beams.ended[..., None]
    drugs = jnp.where(beams.decoded | ended | last, -jnp.inf, log_p[..., :end])
    # Where no training set is empty, the shortest sequence could still win on its length alone.
    may_end = beams.decoded.any(axis=2, keepdims=True) | may_be_empty
    ending = jnp.where(may_end, log_p[..., end:], -jnp.inf)
    options = jnp.concatenate([drugs, jnp.where(ended, 0.0, ending)], axis=2)
    scores, best = jax.lax.top_k((beams.scores[..., None] + options).reshape(examples, -1), width)
    parents, tokens = jnp.divmod(best, end + 1)
    state, decoded, peaks = jax.tree.map(
        lambda leaf: jax.vmap(take_rows)(leaf, parents),
        (beams.state, beams.decoded, jnp.maximum(beams.peaks, jnp.exp(drugs))),
    )
    decoded |= jax.nn.one_hot(tokens, end, dtype=bool)
    return _Beams(state, tokens, decoded, tokens == end, scores, peaks)
