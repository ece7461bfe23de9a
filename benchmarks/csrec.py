"""Times CSRec's training beside PyTorch twins, batching included and compilation excluded.

python -m benchmarks.csrec --dataset=synthetic
"""

import itertools
import statistics
import time
from collections.abc import Callable

import jax
import numpy as np
import torch
from absl import flags

from benchmarks import twins
from benchmarks.csrec_twin import CSRecTwin
from benchmarks.figures import headline
from benchmarks.pace import probabilities
from csrec_jax.task import MedicationTask
from ehr_jax.cohort.split import TRAIN
from ehr_jax.cohort.visits import ranges
from ehr_jax.config.run import RunConfig
from ehr_jax.training.prepare import prepare
from ehr_jax.training.trainer import Trainer
from experiments.ui import cli

TOLERANCE = 1e-4
PER_VISIT_STEPS = 300


def define_flags(flag_values: flags.FlagValues) -> None:
    cli.define_source_flags(flag_values)
    flags.DEFINE_integer("repeats", 5, "Epochs of each, in turn.", 1, flag_values=flag_values)


class Race:
    """Each contestant's method trains for a while and returns the visits that it went through."""

    def __init__(self, config: RunConfig) -> None:
        prepared = prepare(config)
        self.config, self.priors = config, prepared.priors
        self.examples = examples = prepared.parts[TRAIN]
        self.visits, self.truth = examples.inputs, twins.tensor(examples.truth)
        self.first, self.places = self.visits.first, self.visits.position
        self.everyone = np.ones(len(self.first), bool)
        scored = examples.where(examples.scored)
        self.packer = config.spec.batcher(scored, config.training.batch_size).packer
        self.rng = np.random.default_rng(0)
        self.trainer = Trainer(config, self.priors, examples)
        self.state = self.trainer.start()
        self.ours()  # Compiles, and moves the parameters off their start before the comparison.
        self.params = jax.device_get(self.state.groups[0].params)
        self.twin = CSRecTwin(config.model, self.params, self.priors)
        self.adam = twins.optimizer(self.twin, config.training)

    def difference(self) -> float:
        """Between our probabilities and the twin's, on the first 200 patients."""
        some = np.arange(len(self.first)) < 200
        ours = probabilities(self.config, self.priors, self.params, self.examples.of_patients(some))
        rows = np.arange(len(ours))
        with torch.no_grad():
            arguments = self.visits, rows, self.places[rows], rows
            theirs = torch.stack([self.twin.eval()(*arguments, way) for way in (False, True)])
        self.twin.train()
        return float(np.abs(ours - theirs.sigmoid().cpu().numpy()).max())

    def ours(self) -> int:
        self.state, _ = self.trainer.train_epoch(self.state)
        return len(self.visits)

    def batched(self) -> int:
        for patients, _ in self.packer.plan(self.everyone, self.rng):
            rows = ranges(self.first[patients], self.visits.lengths[patients])
            self._step(rows, np.flatnonzero(self.examples.scored[rows]))
        return len(self.visits)

    def per_visit(self, graph_by_graph: bool = False) -> int:
        """An update per visit, which encodes its prefix again: as released, graph by graph."""
        sample = self.rng.permutation(len(self.visits))[:PER_VISIT_STEPS]
        for row in sample[self.examples.scored[sample]]:
            prefix = np.arange(row - self.places[row], row + 1)
            self._step(prefix, self.places[[row]], graph_by_graph)
        return len(sample)

    def _step(self, rows: np.ndarray, targets: np.ndarray, graph_by_graph: bool = False) -> None:
        if len(targets):
            logits = self.twin(self.visits, rows, self.places[rows], targets, graph_by_graph)
            twins.descend(self.adam, twins.cross_entropy(logits, self.truth[rows[targets]]))


def rate(contestant: Callable[[], int]) -> float:
    start = time.perf_counter()
    visits = contestant()
    twins.wait()
    return visits / (time.perf_counter() - start)


def main(flag_values: flags.FlagValues) -> None:
    # The twin has the paper's inputs, and keeps no moving average.
    settings = {**MedicationTask.papers_protocol, "averaging": 0}
    race = Race(RunConfig.create("csrec", cli.source(flag_values), settings=settings))
    print(f"JAX {jax.__version__} on {jax.default_backend()}", end=", ")
    print(f"PyTorch {torch.__version__} on {twins.DEVICE}")
    print(f"{len(race.visits):,} training visits; the longest history has {race.places.max() + 1}.")
    difference = race.difference()
    print(f"Largest difference between the probabilities: {difference:.1e}")
    if not difference < TOLERANCE:
        raise SystemExit("The twin computes something else.")
    contestants = {
        "ehr-jax": race.ours,
        "PyTorch, batched": race.batched,
        "PyTorch, per visit": race.per_visit,
        "PyTorch, as released": lambda: race.per_visit(graph_by_graph=True),
    }
    race.batched()
    rates: dict[str, list[float]] = {name: [] for name in contestants}
    for _, name in itertools.product(range(flag_values.repeats), contestants):
        rates[name].append(rate(contestants[name]))
    for name, values in rates.items():
        median = statistics.median(values)
        ratio = statistics.median(rates["ehr-jax"]) / median
        print(f"{name:22}{median:8,.0f} visits/s ({min(values):,.0f}-{max(values):,.0f})")
        if name != "ehr-jax":
            headline(f"CSRec trains {ratio:.1f}x as fast as {name}")


if __name__ == "__main__":
    cli.execute(define_flags, main, __doc__)
