"""What a prediction task is: examples drawn from a cohort, and how scores on them are judged."""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple, Protocol, Self

import numpy as np
import scipy
from jaxtyping import Bool, Float, Int, Shaped
from scipy import sparse

from ehr_jax.cohort.build import Cohort
from ehr_jax.cohort.config import CohortConfig
from ehr_jax.cohort.visits import Visits, ranges
from ehr_jax.metrics.weighted import Measure
from ehr_jax.terminology.interactions import Interactions

Scores = Float[np.ndarray, "examples labels"]
LabelSets = Bool[np.ndarray, "examples labels"]
REPEAT_DECAY = 0.7


@dataclasses.dataclass(frozen=True)
class Examples:
    """What to predict, and from what. An example may see its row and the patient's earlier ones.

    The task has already moved every target out of those rows, so a model cannot leak by reading
    them whole.

    Attributes:
        rows: Each example's newest row in `inputs`, ascending.
        visit_ids: The visit that each example predicts.
        targets: An examples × labels matrix.
        true_counts: The size of each target, with codes outside the vocabulary.
        scored: Whether the example counts in the loss and the metrics.
    """

    inputs: Visits
    label_kind: str
    rows: Int[np.ndarray, " examples"]
    visit_ids: Shaped[np.ndarray, " examples"]
    targets: sparse.csr_array
    true_counts: Int[np.ndarray, " examples"]
    scored: Bool[np.ndarray, " examples"]

    @classmethod
    def newest(cls, inputs: Visits, label_kind: str) -> Self:
        """A question about each patient's newest row, with no known answer."""
        rows, none = inputs.last, np.zeros(len(inputs.lengths), int)
        targets = sparse.csr_array((len(rows), inputs.codes[label_kind].shape[1]), dtype=np.int32)
        return cls(inputs, label_kind, rows, inputs.visit_ids[rows], targets, none, none > 0)

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def labels(self) -> tuple[str, ...]:
        return self.inputs.vocabularies[self.label_kind]

    @property
    def patient(self) -> Int[np.ndarray, " examples"]:
        return self.inputs.patient[self.rows]

    @property
    def of_row(self) -> Int[np.ndarray, " visits"]:
        """The example whose newest row each is, or -1."""
        examples = np.full(len(self.inputs), -1)
        examples[self.rows] = np.arange(len(self))
        return examples

    @property
    def truth(self) -> LabelSets:
        return self.targets.astype(bool).toarray()

    @property
    def frequency(self) -> Float[np.ndarray, " labels"]:
        """The share of scored examples with each label."""
        counts = np.bincount(self.targets[self.scored].indices, minlength=len(self.labels))
        return counts / self.scored.sum()

    @property
    def log_odds(self) -> Float[np.ndarray, " labels"]:
        """Of `frequency`, with half an example added on each side."""
        count = self.scored.sum()
        return scipy.special.logit((self.frequency * count + 0.5) / (count + 1)).astype(np.float32)

    def of_patients(self, mask: Bool[np.ndarray, " patients"]) -> Self:
        return self.reordered(np.flatnonzero(mask))

    def reordered(self, patients: Int[np.ndarray, " chosen"]) -> Self:
        """The examples of these patients, in this order."""
        inputs = self.inputs
        examples = self.of_row[ranges(inputs.first[patients], inputs.lengths[patients])]
        return dataclasses.replace(
            self.where(examples[examples >= 0]),
            inputs=inputs.of_patients(patients),
            rows=np.flatnonzero(examples >= 0),
        )

    def where(self, kept: Bool[np.ndarray, " examples"] | Int[np.ndarray, " kept"]) -> Self:
        """These examples alone, over the same inputs."""
        return dataclasses.replace(
            self,
            rows=self.rows[kept],
            visit_ids=self.visit_ids[kept],
            targets=self.targets[kept],
            true_counts=self.true_counts[kept],
            scored=self.scored[kept],
        )


class Prediction(NamedTuple):
    """Scores, and the labels chosen by them."""

    scores: Scores
    chosen: LabelSets


class Limits(NamedTuple):
    """A user's limits on a recommended set: drugs or classes, and the worst interaction."""

    avoid: tuple[str, ...] = ()
    max_severity: str = ""


class Advice(NamedTuple):
    """What a task adds to new patients' scores.

    Attributes:
        allowed: The labels that may be listed.
        listed: Those to list however low they rank.
        columns: Values to show beside each patient's labels.
    """

    allowed: Bool[np.ndarray, " labels"]
    listed: LabelSets
    columns: dict[str, Shaped[np.ndarray, "examples labels"]]


class Task(Protocol):
    """A task holds no state.

    Attributes:
        label_kind: The kind of code that it predicts.
        headline: The metrics that tables lead with.
        selection_metric: The metric whose validation value picks the epoch.
        recommends: Whether it chooses a set for the newest given visit, not for the next one.
    """

    name: str
    label_kind: str
    headline: tuple[str, ...]
    selection_metric: str
    recommends: bool

    def cohort_config(self, dataset: str) -> CohortConfig:
        """The preset for a dataset."""

    def examples(self, cohort: Cohort) -> Examples: ...

    def selection_score(
        self, examples: Examples, scores: Scores, choose: Callable[[], LabelSets]
    ) -> float:
        """The selection metric alone, quickly, since every epoch asks."""

    def set_quality(self, examples: Examples) -> Callable[[LabelSets], float]:
        """What a threshold should maximise, given the scored examples' sets."""

    def references(
        self, frequency: Float[np.ndarray, " labels"], examples: Examples
    ) -> dict[str, Prediction | Scores]:
        """`frequency` and `repeat`. Bare scores get a threshold from validation, like a model's."""

    def questions(self, visits: Visits, config: CohortConfig) -> Examples:
        """One example for each new patient."""

    def advise(
        self,
        source: Visits,
        questions: Examples,
        margins: Scores,
        interactions: Interactions,
        limits: Limits,
    ) -> Advice:
        """`margins` is by how much scores pass the threshold; `source` has all the given codes."""

    def measures(
        self,
        examples: Examples,
        prediction: Prediction,
        frequency: Float[np.ndarray, " labels"],
        interactions: Interactions,
    ) -> dict[str, Measure]:
        """Every metric. `frequency` is from training."""
