"""CSRec against a plain NumPy twin that walks one visit, node and head at a time."""

import itertools

import jax
import numpy as np
import pytest
from scipy.special import softmax

from csrec_jax.csrec import Selection
from ehr_jax.config.run import RunConfig
from ehr_jax.readers.records import KINDS, Source
from ehr_jax.terminology.interactions import load_interactions
from tests.invented import PAPERS, Untrained, hospital
from tests.models.plain import dense, sets_of, twin_gru

pytestmark = pytest.mark.usefixtures("strict_dtypes")
SMALL = {"width": 8, "batch_size": 48}


def twin_weights(examples, left, right):
    codes = {**examples.inputs.codes, "medication": examples.targets}
    counts = np.zeros((codes[left].shape[1], codes[right].shape[1]))
    for lefts, rights in zip(sets_of(codes[left]), sets_of(codes[right]), strict=True):
        for i, j in itertools.product(lefts, rights):
            counts[i, j] += left != right or i != j
    return np.log(1 + counts) / np.log(1 + counts.max())


def twin_attention(p, own, neighbours, weights, heads):
    """Equations 3-5 for one node."""
    if not len(neighbours):
        return np.zeros_like(own)
    results = []
    for features in np.array_split(np.arange(len(own)), heads):
        kernel, beta = p["kernel"][:, features], p["beta"][features].T.ravel()
        g = np.array([beta @ np.concatenate([own @ kernel, h @ kernel]) for h in neighbours])
        alpha = softmax(np.where(g > 0, g, 0.2 * g) + weights)
        results.append(np.maximum(alpha @ (np.array(neighbours) @ kernel), 0))
    return np.concatenate(results)


def twin_visit(p, codes, tables, config):
    nodes = {kind: p[kind][codes[kind]] for kind in codes}
    for stage in ("mm", "dp"), ("md", "mp"):
        updated = {kind: rows.copy() for kind, rows in nodes.items()}
        for name in tables.keys() & stage:
            left, right, table = tables[name]
            for own, other, by_own in [(left, right, table), (right, left, table.T)][
                : len({*name})
            ]:
                for i, code in enumerate(codes[own]):
                    weights = by_own[code, codes[other]]
                    updated[own][i] += twin_attention(
                        p[name], nodes[own][i], nodes[other], weights, config.heads
                    )
        nodes = updated
    return {kind: rows.sum(axis=0) for kind, rows in nodes.items()}


def twin_selection(p, stream, sequence, width):
    """Equations 8-13 for one prefix."""
    forward = twin_gru(p["forward"], stream, sequence)
    backward = twin_gru(p["backward"], stream, sequence[::-1])[::-1]
    total = np.zeros(width)
    for g, h, v in zip(forward, backward, sequence, strict=True):
        beta = dense(p["beta"], h) - np.tanh(dense(p["beta"], h))
        total += np.tanh(dense(p["alpha"], g)) * beta * v
    return total


def twin_logits(case):
    p = jax.tree.map(np.float64, case.params)
    config, visits = case.config.model, case.cohort.visits
    kinds = {kind[0]: kind for kind in sorted(KINDS) if visits.vocabularies[kind]}
    tables = {
        a + b: [kinds[a], kinds[b], twin_weights(case.examples, kinds[a], kinds[b])]
        for a, b in ("mm", "dp", "md", "mp")
        if a in kinds and b in kinds
    }
    tables["mm"][2] -= config.ddi_weight * load_interactions().weights(case.examples.labels)
    sets = {kind: sets_of(visits.codes[kind]) for kind in kinds.values()}
    logits = []
    for first, length in zip(visits.first, visits.lengths, strict=True):
        history = []
        for row in range(first, first + length):
            codes = {kind: sets[kind][row] for kind in sets}
            codes["medication"] = sets["medication"][row - 1] if row > first else []
            history.append(twin_visit(p["collaboration"], codes, tables, config))
            selected = [
                twin_selection(
                    p["selection"],
                    stream,
                    [visit[kind] for visit in history[kind == "medication" :]],
                    config.width,
                )
                for stream, kind in enumerate(sets)
            ]
            hidden = np.maximum(dense(p["hidden"], np.maximum(np.concatenate(selected), 0)), 0)
            logits.append(dense(p["output"], hidden))
    return np.array(logits)


@pytest.mark.parametrize(
    ("frame", "settings"),
    [
        (hospital(12), {}),
        (hospital(6, longest=12).query("kind != 'procedure'"), {"heads": 2, "ddi_weight": 2.5}),
    ],
    ids=["defaults", "no procedures"],
)
def test_equals_numpy_twin(frame, settings):
    case = Untrained("csrec", frame, spread=0.6, **PAPERS, **settings)
    np.testing.assert_allclose(case.output().logits, twin_logits(case), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("table", ["ddi", "mm", "dp", "md", "mp"])
def test_every_edge_weight_table_changes_the_output(table):
    case = Untrained("csrec", spread=0.6)
    assert case.priors[table].any()
    changed = case.output(priors={**case.priors, table: 0 * case.priors[table]})
    assert np.abs(changed.logits - case.output().logits).max() > 1e-3


def test_every_kind_of_drug_arrives_a_visit_late():
    batch = Untrained("csrec").batch
    visits = np.random.default_rng(0).normal(size=(batch.visits, 4)).astype(np.float32)
    select = jax.jit(Selection().init_with_output)
    labels, others, diagnoses = (
        np.array(select(jax.random.key(0), {kind: visits}, batch)[0])
        for kind in ("medication", "other_medication", "diagnosis")
    )
    np.testing.assert_array_equal(others, labels)
    assert np.abs(others - diagnoses).max() > 1e-3


def test_preset_has_the_papers_values():
    config = RunConfig.create("csrec", Source("mimic4"))
    assert (config.model.heads, config.model.width, config.model.ddi_weight) == (3, 64, 1)
    cohort = config.cohort
    assert (cohort.split, cohort.min_prescriptions, cohort.min_visits) == ((4, 1, 1), 2000, 2)
