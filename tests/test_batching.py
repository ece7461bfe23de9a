import dataclasses

import numpy as np
import pytest

from csrec_jax.task import MedicationTask
from ehr_jax.batching.lanes import lay_lanes
from ehr_jax.batching.packer import Packer
from ehr_jax.batching.visit_batch import VisitBatcher
from ehr_jax.cohort.visits import Visits
from tests.invented import cohort_of, hospital


@pytest.mark.parametrize("seed", range(10))
def test_plan_covers_the_chosen_once_within_a_few_budgets(seed):
    rng = np.random.default_rng(seed)
    lengths = np.minimum(rng.zipf(2.0, 500), 300)
    needs = {"visits": lengths, "codes": rng.integers(0, 20 * lengths), "none": 0 * lengths}
    chosen = rng.random(500) < 0.8
    plan = Packer(needs, 64, short=16, room={}).plan(chosen, rng)
    assert sorted(np.concatenate([patients for patients, _ in plan])) == list(chosen.nonzero()[0])
    for patients, budget in plan:
        assert all(needs[axis][patients].sum() <= budget[axis] for axis in needs)
        assert lengths[patients].max() <= budget["longest"]
    assert len({tuple(budget.values()) for _, budget in plan}) <= 4


def test_one_long_history_inflates_only_its_own_batch():
    def budgets(lengths):
        plan = Packer({"visits": np.array(lengths)}, 64, short=16, room={}).plan(
            np.ones(len(lengths), bool)
        )
        return [budget for _, budget in plan]

    usual = [2, 3, 4] * 100
    assert budgets([*usual, 500]) == [*budgets(usual), {"longest": 500, "visits": 500}]


@pytest.mark.parametrize("seed", range(10))
@pytest.mark.parametrize("room", [1, 0.2])
def test_lanes_hold_each_sequence_whole_and_in_order(seed, room):
    rng = np.random.default_rng(seed)
    lengths, starts = rng.integers(1, 10, 40), rng.integers(20, 90, 40)
    lanes = lay_lanes(starts, lengths, stride=-1, steps=9, slots=int(room * lengths.sum()), fill=40)
    for sequence, (start, length) in enumerate(zip(starts, lengths, strict=True)):
        steps, columns = np.nonzero(lanes.sequences == sequence)
        assert len({*columns}) == 1
        assert list(steps - steps[0]) == list(lanes.places[steps, columns]) == list(range(length))
        assert list(lanes.items[steps, columns]) == list(range(start, start - length, -1))


@pytest.mark.parametrize("seed", range(10))
def test_standard_plan_covers_everyone_within_its_budgets(seed):
    rng = np.random.default_rng(seed)
    lengths = np.minimum(rng.zipf(2.0, 3**seed // 9 + 1), 300)
    needs = {"visits": lengths, "codes": rng.integers(0, 40 * lengths)}
    plan = Packer(needs, 64, short=16, room={"codes": 10}).standard_plan()
    assert sorted(np.concatenate([patients for patients, _ in plan])) == list(range(len(lengths)))
    for patients, budget in plan:
        assert all(needs[axis][patients].sum() <= budget[axis] for axis in needs)
        assert lengths[patients].max() <= budget["longest"]
        assert budget["codes"] == 10 * budget["visits"] in (80, 320, 1280, 5120, 20480)


def test_an_unknown_kind_gets_as_much_room_as_diagnoses(monkeypatch):
    task = MedicationTask()
    examples = task.examples(cohort_of(hospital(30), task.cohort_config("table")))
    ((_, usual),) = VisitBatcher(examples, 64).packer.standard_plan()

    codes, kinds = examples.inputs.codes, examples.inputs.kinds
    inputs = dataclasses.replace(examples.inputs, codes={**codes, "allergy": codes["diagnosis"]})
    monkeypatch.setattr(Visits, "kinds", [*kinds, "allergy"])
    batcher = VisitBatcher(dataclasses.replace(examples, inputs=inputs), 64)
    ((patients, budget),) = batcher.packer.standard_plan()
    assert budget == usual | {"allergy": usual["diagnosis"]}
    batch, _ = batcher.batch(patients, budget)
    np.testing.assert_array_equal(batch.codes["allergy"], batch.codes["diagnosis"])


def test_visit_batches_show_each_example_its_own_past_alone():
    frame = hospital(4)
    task = MedicationTask()
    examples = task.examples(cohort_of(frame, task.cohort_config("table")))
    batcher = VisitBatcher(examples.where(examples.inputs.position != 1), 64)
    ((patients, budget),) = batcher.packer.standard_plan()
    batch, slots = batcher.batch(patients, budget)
    owner, place = examples.inputs.patient, examples.inputs.position
    expected = np.full(batch.ago.shape, -1)
    for slot, row in enumerate(np.flatnonzero(place != 1)):
        seen = np.flatnonzero((owner == owner[row]) & (place <= place[row]))
        expected[slot, seen] = row - seen
    np.testing.assert_array_equal(batch.ago[slots >= 0], expected[slots >= 0])
    assert list(slots[slots >= 0]) == list(range((place != 1).sum()))
