"""Mistakes that are easy to make with a model of one's own are refused before it trains."""

import dataclasses

import pytest

import ehr_jax
from csrec_jax.task import MedicationTask
from ehr_jax import registry
from ehr_jax.config.run import RunConfig


@pytest.fixture(autouse=True)
def own_registry(monkeypatch):
    monkeypatch.setattr(registry, "_registered", {})


def configure(*fields):
    config = dataclasses.make_dataclass("Mine", fields, frozen=True)
    ehr_jax.register(ehr_jax.ModelSpec("mine", MedicationTask(), config, ehr_jax.Model))
    return RunConfig.create("mine", ehr_jax.Source("synthetic"))


@pytest.mark.parametrize(
    ("field", "message"),
    [
        (("learning_rate", float, 0.1), "clash with TrainingConfig.learning_rate"),
        (("depth", int | None, None), "Mine.depth must be a bool, int"),
        (("sizes", tuple, (1, 2)), "Mine.sizes must be a bool, int"),
        (("sizes", tuple[int, float], (1, 0.5)), "Mine.sizes must be a bool, int"),
        (("rate", int, 0.5), "rate must be a whole number"),
        (("depth", int), "Mine.depth needs a default"),
    ],
)
def test_a_config_that_a_checkpoint_would_not_keep_is_refused(field, message):
    with pytest.raises(ehr_jax.UserError, match=message):
        configure(field)


def test_a_run_reopens_once_its_model_is_registered_again():
    config = configure(("sizes", tuple[int, ...], (8, 4)), ("gated", bool, True))
    assert RunConfig.from_json(config.to_json()) == config
    registry._registered.clear()
    with pytest.raises(ehr_jax.UserError, match=r"'mine', is not installed.*ehr_jax\.register"):
        RunConfig.from_json(config.to_json())
