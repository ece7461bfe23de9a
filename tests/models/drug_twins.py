"""Plain NumPy parts for the twins of the medication baselines."""

import functools

import jax
import numpy as np
import pytest
from scipy.special import expit

from tests.invented import hospital
from tests.models.plain import dense, params_of, relu, sets_of, twin_gru

with_and_without_procedures = pytest.mark.parametrize(
    "frame",
    [hospital(8), hospital(4, longest=9).query("kind != 'procedure'")],
    ids=["all kinds", "no procedures"],
)


def clinical(case):
    return [kind for kind in ("diagnosis", "procedure") if case.cohort.visits.vocabularies[kind]]


def prefixes(case):
    """For each visit, the patient's visits up to it, each with its own codes by kind."""
    visits = case.cohort.visits
    sets = {kind: sets_of(matrix) for kind, matrix in visits.codes.items()}
    rows = [{kind: sets[kind][row] for kind in sets} for row in range(len(visits))]
    return [rows[row - place : row + 1] for row, place in enumerate(visits.position)]


def gru_cell(p, state, x):
    x_r, x_z, x_n = np.split(dense(p["input"], x), 3)
    h_r, h_z, h_n = np.split(dense(p["state"], state), 3)
    update, new = expit(x_z + h_z), np.tanh(x_n + expit(x_r + h_r) * h_n)
    return (1 - update) * new + update * state


def codes_at(examples, kind, row):
    return examples.inputs.codes[kind][[row]].indices


def final_states(history, examples, row, visit_vectors):
    """Each stream's GRU over the visits up to `row`, joined, after a ReLU."""
    rows = range(row - examples.inputs.position[row], row + 1)
    streams = enumerate(zip(*map(visit_vectors, rows), strict=True))
    return relu(np.concatenate([twin_gru(history["gru"], *stream)[-1] for stream in streams]))


def queries(params, examples):
    def sums(row):
        kinds = "diagnosis", "procedure"
        return [params[kind]["table"][codes_at(examples, kind, row)].sum(0) for kind in kinds]

    states = [final_states(params["history"], examples, row, sums) for row in examples.rows]
    return dense(params["query"], np.array(states))


def twin_graphs(case, *, counts):
    p, labels = params_of(case)["graphs"], len(case.examples.labels)
    together = np.zeros((labels, labels))
    for drugs in sets_of(case.examples.targets):
        together[np.ix_(drugs, drugs)] += 1 - np.eye(len(drugs))
    results = []
    for graph, edges in enumerate([together if counts else together > 0, case.priors["ddi"]]):
        shares = (edges + np.eye(labels)) / (edges.sum(axis=1, keepdims=True) + 1)
        first = graph % len(p["first_kernel"])
        hidden = relu(shares @ p["first_kernel"][first] + p["first_bias"][first])
        results.append(shares @ hidden @ p["second_kernel"][graph] + p["second_bias"][graph])
    return results[0] - p["ddi_weight"] * results[1]


def assert_decoder_equals_twin(case, twin, order):
    """`twin(history, drugs)` gives the next token's probabilities once `drugs` have been named."""
    end, histories, losses = len(order), prefixes(case), []
    may_be_empty = case.config.cohort.empty_targets
    for history in histories:
        drugs = [drug for drug in order if drug in history[-1]["medication"]]
        if drugs or may_be_empty:
            chances = [twin(history, drugs[:k])[token] for k, token in enumerate([*drugs, end])]
            losses.append(-np.log(chances).sum())

    @jax.jit
    def run(params, priors):
        bound = case.model.bind({"params": params})
        return bound.loss(priors, case.batch, case.lesson)

    np.testing.assert_allclose(run(case.params, case.priors), np.mean(losses), rtol=1e-4)
    most = max(len(history[-1]["medication"]) for history in histories)
    for history, logits in list(zip(histories, case.output().logits, strict=True))[:6]:
        found = twin_search(
            functools.partial(twin, history), end, most, case.config.model.beam_width, may_be_empty
        )
        assert sorted(found) == list(np.flatnonzero(logits > 0))


def twin_search(chances, end, most, width, may_be_empty):
    beams = [(1.0, [])]
    for step in range(most + 1):
        options = [beam for beam in beams if end in beam[1]]
        for chance, drugs in (beam for beam in beams if end not in beam[1]):
            following = chances(drugs)
            may_end = may_be_empty or bool(drugs)
            unnamed = [token for token in range(end + may_end) if token not in drugs]
            tokens = [end] if step == most else unnamed
            options += [(chance * following[token], [*drugs, token]) for token in tokens]
        beams = sorted(options, reverse=True)[:width]
    return beams[0][1][:-1]
