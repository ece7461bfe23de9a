import dataclasses

import jax
import numpy as np
import pytest
from rdkit import Chem
from scipy.special import expit

from csrec_jax.baselines.fingerprints import fingerprint_graphs
from csrec_jax.baselines.molecules import MoleculeConfig, label_molecules
from tests.invented import Untrained, hospital
from tests.models.drug_twins import queries
from tests.models.plain import dense, normalize, relu

SMALL = {"width": 16, "dropout": 0.1, "molecules_per_label": 1, "target_ddi": 1.0}
# Insulin, which has no structure, in place of losartan.
MIXED = hospital(12).replace({"code": {"C09CA01": "A10AE04"}})


def check_without_structures_or_procedures(model):
    frame = MIXED[MIXED["kind"] != "procedure"]
    case = Untrained(model, frame, drug_classes="A10")
    facts = case.spec.module.facts(case.priors, case.examples.labels)
    assert facts == {"labels_without_a_structure": 1, "given_a_learned_vector": "A10AE"}
    assert all(leaf.size for leaf in jax.tree.leaves(case.priors))
    assert np.isfinite(case.loss())


def test_fingerprints_tell_atoms_apart_within_two_bonds():
    graphs = fingerprint_graphs([Chem.MolFromSmiles(each) for each in ("c1ccccc1", "CCCCCCC")])
    assert graphs["sizes"].ravel().tolist() == [12, 23]
    benzene, heptane = np.split(graphs["fingerprints"], [12])
    assert sorted(np.unique(benzene, return_counts=True)[1]) == [6, 6]
    # Heptane's third carbon sees a carbon two bonds away, as its fourth does, and nothing beyond.
    assert np.unique(heptane[:7], return_inverse=True)[1].tolist() == [0, 1, 2, 2, 2, 1, 0]


def test_a_class_holds_its_members_fragments_and_insulin_a_stand_in():
    labels = ["C07AB", "C07AB02", "C07AB03", "A10A"]
    molecules = label_molecules(labels, MoleculeConfig(molecules_per_label=2))
    both, metoprolol, atenolol, insulin = molecules.holds
    assert (both == metoprolol | atenolol).all() and (metoprolol != atenolol).any()
    assert np.flatnonzero(insulin).tolist() == [len(molecules.fragments)]
    assert molecules.shares[0].tolist() == [0.5, 0.5] and not molecules.shares[3].any()


@pytest.fixture
def case():
    settings = {"molecules_per_label": 2, "dropout": 0.0, "margin_weight": 0.0}
    return Untrained("safedrug", MIXED, drug_classes="", **settings)


def plain_logits(case):
    params, priors = case.params, case.priors
    molecules = label_molecules(case.examples.labels, case.config.model)
    adjacencies = [Chem.GetAdjacencyMatrix(Chem.AddHs(each)) for each in molecules.whole]
    sizes = np.array([len(each) for each in adjacencies])
    terms = 1 + sum(each.sum() for each in adjacencies) / sizes.sum()
    fingerprints = np.split(priors["molecules"]["fingerprints"], sizes.cumsum()[:-1])
    encoded = []
    for adjacency, numbers in zip(adjacencies, fingerprints, strict=True):
        atoms = params["encoder"]["table"][numbers]
        for layer in "layer_0", "layer_1":
            atoms = relu(dense(params["encoder"][layer], atoms))
            atoms = (atoms + adjacency @ atoms) / terms
        encoded.append(atoms.sum(0) / sizes.mean())
    drugs = molecules.shares @ encoded
    insulin = case.examples.labels.index("A10AE")
    drugs[insulin] = params["drugs"]["learned"][insulin]

    head, query = params["head"], queries(params["query"], case.examples)
    match = expit(query @ drugs.T)
    local = expit(dense(head["relevance"], query)) @ (head["weights"] * molecules.holds).T
    return local * normalize(head["norm"], match + dense(head["mix"], match))


def test_matches_a_plain_twin(case):
    np.testing.assert_allclose(case.scores(case.examples), expit(plain_logits(case)), atol=1e-4)


def test_the_ddi_loss_takes_over_along_a_ramp(case):
    case.priors["ddi"] = ddi = np.float32(np.add.outer(range(5), range(5)) % 2)
    case.params["head"]["norm"]["bias"] = np.float32([9, 9, 9, 9, -9])
    case.params["head"]["weights"] = abs(case.params["head"]["weights"]) / 10
    p, truth = (
        each[case.examples.scored] for each in (expit(plain_logits(case)), case.examples.truth)
    )
    # Four of the chosen drugs' six pairs interact, so a target of 0.65 leaves 2/3 to accuracy.
    case.model = case.model.clone(config=dataclasses.replace(case.model.config, target_ddi=0.65))
    entropy, pairs = -np.log(np.where(truth, p, 1 - p)).mean(), (p @ ddi * p).sum(1).mean()
    assert case.loss() == pytest.approx(2 / 3 * entropy + 1 / 3 * 0.0005 * pairs, rel=1e-4)


def test_runs_without_structures_or_procedures():
    check_without_structures_or_procedures("safedrug")
