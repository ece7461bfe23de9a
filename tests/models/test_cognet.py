"""COGNet against a NumPy twin that attends to the named sequence and copies visit by visit."""

import functools

import numpy as np
from scipy.special import expit, softmax

from tests.invented import Untrained, hospital
from tests.models.drug_twins import assert_decoder_equals_twin, clinical, twin_graphs
from tests.models.plain import dense, normalize, params_of, relu

SMALL = {"width": 8, "feedforward": 8, "dropout": 0.0, "embedding_dropout": 0.0, "epochs": 6}


def attend(p, queries, keys):
    attended = np.zeros_like(queries)
    for head in (slice(0, 4), slice(4, 8)) if len(keys) else ():
        logits = dense(p["query"], queries)[..., head] @ dense(p["key"], keys)[:, head].T / 2
        attended[..., head] = softmax(logits, axis=-1) @ dense(p["value"], keys)[:, head]
    return dense(p["out"], attended)


norm = functools.partial(normalize, epsilon=1e-6)


def finish(p, x):
    x = norm(p["first_norm"], x)
    return norm(p["second_norm"], x + dense(p["output"], relu(dense(p["hidden"], x))))


def encode(p, kind, visit):
    table = p["tokens"] if kind == "medication" else p[f"embed_{kind}"]["table"]
    codes, own = table[visit[kind]], p[f"encoder_{kind}"]
    return finish(own["finish"], codes + attend(own["attention"], codes, codes))


def summary(p, kind, visit):
    codes, own = encode(p, kind, visit), p[f"salience_{kind}"]
    salience = np.tanh(dense(own["Dense_0"], codes)) @ own["Dense_1"]["kernel"][:, 0]
    return softmax(salience) @ codes if len(codes) else np.zeros(8)


def twin(p, graph, kinds, history, drugs):
    *earlier, now = history
    sequence = np.vstack([p["tokens"][-1], p["tokens"][drugs] + graph[drugs]])
    x = norm(p["norm"], sequence[-1] + attend(p["attention_named"], sequence[-1], sequence))
    x = x + sum(attend(p[f"attention_{kind}"], x, encode(p, kind, now)) for kind in kinds)
    x = finish(p["finish"], x)
    generated = softmax(dense(p["generate"], x))
    copied = np.zeros_like(generated)
    for visit in earlier:
        likeness = sum(summary(p, kind, visit) @ summary(p, kind, now) for kind in kinds)
        affinity = encode(p, "medication", visit) @ dense(p["copy_query"], x)
        copied[visit["medication"]] += np.exp((likeness + affinity) / np.sqrt(8))
    gate = expit(dense(p["gate"], x))
    return gate * generated + (1 - gate) * copied / copied.sum() if copied.any() else generated


def test_equals_numpy_twin():
    case = Untrained("cognet", hospital(8), spread=0.8)
    plain = functools.partial(twin, params_of(case), twin_graphs(case, counts=True), clinical(case))
    rare_first = np.argsort(case.examples.truth.sum(axis=0), kind="stable")
    assert_decoder_equals_twin(case, plain, rare_first)
