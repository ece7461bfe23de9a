"""LEAP's teacher forcing and search against a NumPy twin."""

import functools

import numpy as np
import pytest
from scipy.special import softmax

from tests.invented import PAPERS, Untrained, hospital
from tests.models.drug_twins import assert_decoder_equals_twin, gru_cell
from tests.models.plain import dense, params_of, relu

SMALL = {"width": 16, "dropout": 0.0}


def twin(p, history, drugs):
    codes, state = p["embed"]["table"][history[-1]["diagnosis"]], p["tokens"][-1]
    for token in [-1, *drugs]:
        hidden = np.tanh(state @ p["query"]["kernel"] + dense(p["key"], codes))
        attended = softmax(hidden @ p["salience"]["kernel"][:, 0]) @ codes
        state = gru_cell(p["gru"], state, np.concatenate([attended, p["tokens"][token]]))
    return softmax(dense(p["output"], relu(state)))


@pytest.mark.parametrize(("beam_width", "protocol"), [(1, PAPERS), (3, PAPERS), (3, {})])
def test_equals_numpy_twin(beam_width, protocol):
    case = Untrained("leap", hospital(8), spread=1.0, beam_width=beam_width, **protocol)
    order = np.arange(len(case.examples.labels))
    assert_decoder_equals_twin(case, functools.partial(twin, params_of(case)), order)
