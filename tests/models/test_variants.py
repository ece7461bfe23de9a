"""Each variant is blind to what it names, where the full model is not."""

import dataclasses
import functools

import jax
import numpy as np
import pytest
from flax.traverse_util import flatten_dict

from csrec_jax.graphs import GRAPHS
from ehr_jax.cohort import leaks
from ehr_jax.training.prepare import prepare
from shgt_jax.hypergraph import hypergraph
from tests.invented import Untrained, cohort_of, config_for, hospital


@functools.cache
def case(model, variant=""):
    return Untrained(model, variant=variant)


def parameters(model, variant=""):
    return set(flatten_dict(case(model, variant).params, sep="/"))


@pytest.mark.parametrize(
    ("model", "variant", "removed"),
    [
        ("shgt", "w/o-S", ("structure/W_v", "structure/W_e")),
        ("shgt", "w/o-T", ("layers_",)),
        ("csrec", "WO_S", ("selection/",)),
        ("csrec", "WO_C", tuple(f"collaboration/{name}/" for name in GRAPHS)),
        ("csrec", "GAT_GCN", tuple(f"collaboration/{name}/beta" for name in GRAPHS)),
        ("csrec", "WO_DM", ("collaboration/md/",)),
        ("csrec", "WO_PM", ("collaboration/mp/",)),
        ("csrec", "WO_DP", ("collaboration/dp/",)),
        ("csrec", "WO_MM", ("collaboration/mm/",)),
    ],
)
def test_a_variant_lacks_those_parameters_and_no_others(model, variant, removed):
    full = parameters(model)
    assert all(any(name.startswith(start) for name in full) for start in removed)
    assert parameters(model, variant) == {name for name in full if not name.startswith(removed)}


@pytest.mark.parametrize(
    ("variant", "unread"),
    [
        ("", set()),
        ("WO_C", {*GRAPHS, "ddi"}),
        ("WO_DM", {"md"}),
        ("WO_PM", {"mp"}),
        ("WO_DP", {"dp"}),
        ("WO_MM", {"mm", "ddi"}),
    ],
)
def test_csrec_reads_only_the_graphs_that_are_left(variant, unread):
    own = case("csrec", variant)
    # The traced program shows what the output depends on, however small the effect.
    variables = jax.device_put({"params": own.params})
    traced = jax.make_jaxpr(lambda priors: own.model.apply(variables, priors, own.batch))
    program = traced(own.priors).jaxpr
    needed = {id(result) for result in program.outvars}
    for equation in reversed(program.eqns):
        if needed & {id(result) for result in equation.outvars}:
            needed |= {id(operand) for operand in equation.invars}
    inputs = zip(sorted(own.priors), program.invars, strict=True)
    assert {name for name, variable in inputs if id(variable) not in needed} == unread


def test_without_the_transformer_a_patient_does_not_see_other_visits():
    for variant, moves in ("", True), ("w/o-T", False):
        own = case("shgt", variant)
        other = dataclasses.replace(own.examples, inputs=own.examples.inputs.delay(["diagnosis"]))
        priors = hypergraph(other, None, own.config.model)
        assert np.allclose(own.output().logits, own.output(priors=priors).logits) != moves


def test_without_reconstruction_the_loss_has_no_penalty():
    def penalty(own):
        apply = jax.jit(own.model.apply)
        rngs = {"noise": jax.random.key(0)}
        return apply({"params": own.params}, own.priors, own.batch, rngs=rngs).penalty

    assert penalty(case("shgt", "w/o-L")) == 0 < penalty(case("shgt"))
    assert parameters("shgt", "w/o-L") == parameters("shgt")


def experiment(variant="", leak="", frame=None):
    config = dataclasses.replace(config_for("shgt", variant=variant), leak=leak)
    cohort = cohort_of(hospital(30) if frame is None else frame, config.cohort)
    return prepare(config, cohort)


def test_transductive_adds_held_out_histories_and_no_target():
    plain, transductive = experiment(), experiment("transductive")
    assert len(plain.priors["by_visit"]["sizes"]) == len(plain.parts[0].inputs)
    histories = np.concatenate([sum(map(p.inputs.sizes, p.inputs.kinds)) for p in plain.parts])
    sizes = transductive.priors["by_visit"]["sizes"].ravel()
    assert len(sizes) == len(plain.cohort.visits) - len(plain.cohort.split)
    np.testing.assert_array_equal(sizes, histories)
    np.testing.assert_array_equal(transductive.priors["log_odds"], plain.priors["log_odds"])


def test_priors_from_all_splits_count_held_out_targets():
    leaky = experiment(leak=leaks.ALL_PRIORS)
    everyone = leaky.config.spec.task.examples(leaky.cohort)
    np.testing.assert_allclose(leaky.priors["log_odds"], everyone.log_odds)
    assert not np.allclose(leaky.priors["log_odds"], leaky.parts[0].log_odds)


def test_ordering_by_id_makes_an_earlier_visit_the_target():
    frame = hospital(30)
    frame["visit_id"] = [f"{visit[:-1]}{9 - int(visit[-1])}" for visit in frame["visit_id"]]
    leaky, plain = (experiment(leak=leak, frame=frame).parts[2] for leak in (leaks.ID_ORDER, ""))
    assert {visit[-1] for visit in leaky.visit_ids} == {"9"}
    assert "9" not in {visit[-1] for visit in plain.visit_ids}
    assert leaky.inputs.patient_ids.tolist() == plain.inputs.patient_ids.tolist()
