"""DMNC against a NumPy twin that sorts for its allocation and reads one code at a time."""

import functools

import jax
import numpy as np
from scipy.special import expit, softmax

from csrec_jax.baselines.neural_computer import allocation
from tests.invented import Untrained, hospital
from tests.models.drug_twins import assert_decoder_equals_twin, clinical, gru_cell
from tests.models.plain import dense, params_of

WIDTH, SLOTS = 12, 3
SMALL = {"width": WIDTH, "slots": SLOTS, "epochs": 6}


def by_content(rows, query):
    key, strength = np.tanh(query[:-1]), np.logaddexp(0, query[-1])
    lengths = np.sqrt(((rows**2).sum(axis=1) + 1e-6) * (key @ key + 1e-6))
    return softmax(strength * (rows @ key) / lengths)


def seek(rows, links, weights, controls):
    ways = [links.T @ weights, links @ weights, by_content(rows, controls[:-3])]
    return softmax(controls[-3:]) @ np.array(ways)


def twin_computer(p, vectors):
    state, read = np.zeros((2, WIDTH))
    rows, links = np.zeros((SLOTS, WIDTH)), np.zeros((SLOTS, SLOTS))
    usage, precedence, written, sought = np.zeros((4, SLOTS))
    for vector in vectors:
        state = gru_cell(p["controller"], state, np.concatenate([vector, read]))
        ends = np.cumsum([WIDTH + 4, WIDTH + 1, WIDTH, WIDTH])
        controls, query, content, erase, gates = np.split(dense(p["interface"], state), ends)
        free, allocate, write = expit(gates)
        usage = (usage + (1 - usage) * written) * (1 - free * sought)
        fresh, left = np.zeros(SLOTS), 1.0
        for slot in np.argsort(usage, kind="stable"):
            fresh[slot], left = (1 - usage[slot]) * left, left * usage[slot]
        written = write * (allocate * fresh + (1 - allocate) * by_content(rows, query))
        rows = rows * (1 - np.outer(written, expit(erase))) + np.outer(written, np.tanh(content))
        links = (1 - np.add.outer(written, written)) * links + np.outer(written, precedence)
        np.fill_diagonal(links, 0)
        precedence = (1 - written.sum()) * precedence + written
        sought = seek(rows, links, sought, controls)
        read = sought @ rows
    return state, read, rows, links, sought


def twin(p, kinds, history, drugs):
    computers = []
    for kind in kinds:
        own, codes = p[f"write_{kind}"], [code for visit in history for code in visit[kind]]
        computers.append(twin_computer(own["computer"], own["embed"]["table"][codes]))
    states, reads, rows, links, weights = zip(*computers, strict=True)
    state, read = np.concatenate(states), np.concatenate(reads)
    for token in [-1, *drugs]:
        state = gru_cell(p["gru"], state, np.concatenate([p["tokens"][token], read]))
        controls = np.split(dense(p["interface"], state), len(kinds))
        weights = list(map(seek, rows, links, weights, controls, strict=True))
        read = np.concatenate(list(map(np.matmul, weights, rows, strict=True)))
    return softmax(dense(p["output"], state + dense(p["recall"], read)))


def test_equals_numpy_twin():
    case = Untrained("dmnc", hospital(6), spread=0.6, beam_width=2)
    order = np.arange(len(case.examples.labels))
    assert_decoder_equals_twin(
        case, functools.partial(twin, params_of(case), clinical(case)), order
    )


def test_allocation_prefers_the_freest_slot_then_the_earlier():
    usage = np.array([[[0.5, 0.2, 0.9, 0.5]]], np.float32)
    expected = [0.5 * 0.2, 0.8, 0.1 * 0.2 * 0.5 * 0.5, 0.5 * 0.2 * 0.5]
    np.testing.assert_allclose(allocation(jax.device_put(usage))[0, 0], expected, atol=1e-5)
