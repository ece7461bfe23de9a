"""What a prediction task implements: its examples, decoding, metrics and answers.

The rest of the library calls these methods, and never asks which task it has.
"""

import abc
import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import scipy
from jaxtyping import Bool, Float, Int, Shaped
from scipy import sparse

from ehr_jax.cohort.build import Cohort
from ehr_jax.cohort.config import CohortConfig
from ehr_jax.cohort.profile import Profile
from ehr_jax.cohort.visits import Visits, ranges
from ehr_jax.metrics.labels import LabelSets, Scores
from ehr_jax.metrics.weighted import Metric
from ehr_jax.settings import Settings

# A task's rule for turning scores into sets, in a form that JSON can hold.
type Decoder = Mapping[str, Any]
type Frequency = Float[np.ndarray, " labels"]
REPEAT_DECAY = 0.7


@dataclasses.dataclass(frozen=True, eq=False)
class Examples:
    """What to predict, and from what. An example may see its row and the patient's earlier ones.

    The task has already moved every target out of those rows, so a model cannot leak by reading
    them whole.

    Attributes:
        rows: Each example's newest row in `inputs`, ascending.
        visit_ids: The visit that each example predicts.
        targets: A boolean examples × labels matrix.
        true_counts: The size of each target, with codes outside the vocabulary.
        scored: Whether the example counts in the loss and the metrics.
        eligible: Whether it may be a target at all. It need not be scored if its set is empty.
        record: The rows of `inputs` with their codes as read, for a task's metrics. It holds the
            targets, so no model may read it.
    """

    inputs: Visits
    label_kind: str
    rows: Int[np.ndarray, " examples"]
    visit_ids: Shaped[np.ndarray, " examples"]
    targets: sparse.csr_array
    true_counts: Int[np.ndarray, " examples"]
    scored: Bool[np.ndarray, " examples"]
    eligible: Bool[np.ndarray, " examples"]
    record: Visits | None = None

    @classmethod
    def newest(cls, inputs: Visits, label_kind: str) -> Self:
        """An unlabelled example for each patient's newest row."""
        rows, none = inputs.last, np.zeros(len(inputs.lengths), int)
        targets = sparse.csr_array((len(rows), inputs.codes[label_kind].shape[1]), dtype=bool)
        return cls(
            inputs, label_kind, rows, inputs.visit_ids[rows], targets, none, none > 0, none > 0
        )

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def labels(self) -> tuple[str, ...]:
        """The code of each label."""
        return self.inputs.vocabularies[self.label_kind]

    @functools.cached_property
    def patient(self) -> Int[np.ndarray, " examples"]:
        """The index of each example's patient."""
        return self.inputs.patient[self.rows]

    @functools.cached_property
    def of_row(self) -> Int[np.ndarray, " visits"]:
        """The example whose newest row each is, or -1."""
        examples = np.full(len(self.inputs), -1)
        examples[self.rows] = np.arange(len(self))
        return examples

    @property
    def truth(self) -> LabelSets:
        """The targets as a dense array, made anew each time. Take it of a chunk, not of all."""
        return self.targets.toarray()

    @property
    def earlier_visits(self) -> Int[np.ndarray, " examples"]:
        """How many of the patient's visits came before the one that is predicted."""
        return self.inputs.position[self.rows] + (
            self.inputs.visit_ids[self.rows] != self.visit_ids
        )

    def windows(self, decay: float = 1.0) -> sparse.csr_array:
        """The examples × visits matrix of decay^(visits ago), over the rows that each may see.

        A decay of 0 leaves the newest row alone.
        """
        lengths = self.inputs.position[self.rows] * (decay > 0) + 1
        rows = ranges(self.rows + 1 - lengths, lengths)
        weights = np.power(float(decay), np.repeat(self.rows, lengths) - rows)
        entries = weights, rows, np.r_[0, lengths.cumsum()]
        return sparse.csr_array(entries, shape=(len(self), len(self.inputs)))

    def recency(self, decay: float = 1.0) -> sparse.csr_array:
        """For each example and label, Σ decay^(visits ago) over the inputs that hold the label."""
        return self.windows(decay) @ self.inputs.codes[self.label_kind]

    @property
    def frequency(self) -> Float[np.ndarray, " labels"]:
        """The share of scored examples with each label."""
        counts = np.bincount(self.targets[self.scored].indices, minlength=len(self.labels))
        return counts / self.scored.sum()

    @property
    def log_odds(self) -> Float[np.ndarray, " labels"]:
        """The log-odds of `frequency`, with half an example added on each side."""
        count = self.scored.sum()
        return scipy.special.logit((self.frequency * count + 0.5) / (count + 1)).astype(np.float32)

    def of_patients(self, mask: Bool[np.ndarray, " patients"]) -> Self:
        """The examples of these patients, with their inputs alone."""
        return self if mask.all() else self.reordered(np.flatnonzero(mask))

    def reordered(self, patients: Int[np.ndarray, " chosen"]) -> Self:
        """The examples of these patients, in this order."""
        inputs = self.inputs
        examples = self.of_row[ranges(inputs.first[patients], inputs.lengths[patients])]
        return dataclasses.replace(
            self.where(examples[examples >= 0]),
            inputs=inputs.of_patients(patients),
            rows=np.flatnonzero(examples >= 0),
            record=self.record and self.record.of_patients(patients),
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
            eligible=self.eligible[kept],
        )


class Prediction(NamedTuple):
    """Scores, and the sets of labels that were decoded from them, by the task's names for them."""

    scores: Scores
    sets: Mapping[str, LabelSets]


class Timeline(NamedTuple):
    """New patients' visits, of which each one's last is the one to answer for.

    Attributes:
        record: With the codes that were given.
        inputs: With the codes that the model is to read, which may be carried over from earlier.
    """

    record: Visits
    inputs: Visits


class Cases(NamedTuple):
    """Some new patients with their scores, and what the run knows that bears on them.

    Attributes:
        record: Their visits with the codes that were given.
        scores: NaN for a patient of whom the run knows nothing.
        unknown_share: The share of each one's codes that the run does not know.
    """

    record: Visits
    questions: Examples
    scores: Scores
    unknown_share: Float[np.ndarray, " patients"]
    decoder: Decoder
    config: CohortConfig
    profile: Profile


class Summary(NamedTuple):
    """What one patient's printed answer and page lead with.

    Attributes:
        lines: Each has a word or two, such as `Start`, and the rest of the line.
        ranked: Whether the ranked labels should follow.
    """

    title: str
    lines: list[tuple[str, str]]
    ranked: bool = True


class Advice(NamedTuple):
    """What a task adds to new patients' scores.

    Attributes:
        allowed: The labels that may be listed.
        listed: Those to list however low they rank.
        columns: Values to show beside each patient's labels.
        flags: What must be said of each patient, or an empty text.
    """

    allowed: Bool[np.ndarray, " labels"]
    listed: LabelSets
    columns: dict[str, Shaped[np.ndarray, "examples labels"]]
    flags: Sequence[str]


@dataclasses.dataclass(frozen=True)
class Task(abc.ABC):
    """A prediction problem.

    Attributes:
        knowledge: What the task knows beside the records, such as which drugs interact. A model's
            `priors` function is given it. It is None until `with_knowledge` or `restored`.
        label_kind: The kind of code that it predicts.
        headline: The metrics that tables lead with.
        selection_metric: The metric whose validation value picks the epoch.
        saved_sets: The sets of a prediction that `predictions.parquet` holds.
        preset: The task's departures from the default training settings.
        papers_protocol: The settings under which its paper's experiments are run.
    """

    name: ClassVar[str]
    label_kind: ClassVar[str]
    headline: ClassVar[tuple[str, ...]]
    selection_metric: ClassVar[str]
    saved_sets: ClassVar[tuple[str, ...]] = ()
    preset: ClassVar[Settings] = frozendict()
    papers_protocol: ClassVar[Settings] = frozendict()

    knowledge: Any = None

    # Knowledge

    def with_knowledge(self, ddi_file: str = "") -> Self:
        """The task with its knowledge loaded for a new run."""
        return self

    def stored_knowledge(self, labels: Sequence[str]) -> dict[str, Any]:
        """What a run with these labels must keep of the knowledge, as JSON."""
        return {}

    def restored(self, stored: Mapping[str, Any]) -> Self:
        """The task with the knowledge of a stored run."""
        return self

    @property
    def sources(self) -> dict[str, str]:
        """The name and version of each part of the knowledge, for a run's records."""
        return {}

    @property
    def fingerprints(self) -> dict[str, str]:
        """What must stay the same of the knowledge for a run to be resumed."""
        return {}

    @property
    def warnings(self) -> list[str]:
        """What a user should be told about the knowledge."""
        return []

    # Targets

    @abc.abstractmethod
    def cohort_config(self, dataset: str) -> CohortConfig:
        """The default cohort settings for a dataset."""

    @abc.abstractmethod
    def under(self, cohort: CohortConfig, training: Any) -> Task:
        """The task as these settings define it. It refuses any that make no sense or would leak."""

    @abc.abstractmethod
    def examples(self, cohort: Cohort) -> Examples:
        """Every patient's examples, with the targets moved out of the inputs."""

    # Decoding. Each method that takes examples may be given any chunk of whole patients.

    @abc.abstractmethod
    def decoder_qualities(
        self, decoding: str, examples: Examples, scores: Scores
    ) -> Float[np.ndarray, "*candidates"]:
        """How well each candidate decoder does, as totals that add up over chunks."""

    @abc.abstractmethod
    def best_decoder(self, decoding: str, qualities: Float[np.ndarray, "*candidates"]) -> Decoder:
        """The decoder to use, given the totals over the validation patients."""

    @abc.abstractmethod
    def decode(self, decoder: Decoder, scores: Scores) -> Prediction:
        """The scores with the sets that the decoder chooses."""

    # Metrics

    @abc.abstractmethod
    def selection(self, decoding: str, examples: Examples, scores: Scores) -> Metric:
        """The selection metric under the best decoder. It is quick, since every epoch asks."""

    @abc.abstractmethod
    def references(
        self, frequency: Frequency, examples: Examples
    ) -> dict[str, Prediction | Scores]:
        """`frequency` and `repeat`. Bare scores get a threshold from validation, like a model's."""

    @abc.abstractmethod
    def metrics(
        self, examples: Examples, prediction: Prediction, frequency: Frequency
    ) -> dict[str, Metric]:
        """Every metric of a prediction. `frequency` is the labels' in training."""

    def target_metrics(self, examples: Examples) -> dict[str, Metric]:
        """Metrics of the true sets themselves, to compare predictions' with."""
        return {}

    @abc.abstractmethod
    def recalled(self, prediction: Prediction) -> LabelSets:
        """The labels that count as found, when recall is given for groups of labels."""

    # Answers for new patients

    @abc.abstractmethod
    def request(self, **options: Any) -> Any:
        """Checks the task's own options of `Run.predict`, and returns them for `advise`."""

    @abc.abstractmethod
    def timeline(
        self, given: Visits, visit: str, config: CohortConfig, profile: Profile
    ) -> Timeline:
        """The visits to answer from. `visit` is `last`, `next`, or empty for the task's default.

        A patient's last given visit may have no code.
        """

    def hidden_kinds(self, visits: Visits, config: CohortConfig) -> list[str]:
        """The kinds of code that a model may not see in the newest visit."""
        return []

    def questions(self, visits: Visits, config: CohortConfig) -> Examples:
        """Unlabelled examples, one for each patient's latest visit."""
        return Examples.newest(visits.delay(self.hidden_kinds(visits, config)), self.label_kind)

    @abc.abstractmethod
    def advise(self, cases: Cases, request: Any) -> Advice:
        """The task's output columns and flags."""

    @abc.abstractmethod
    def summary(self, rows: Sequence[Mapping[str, Any]]) -> Summary:
        """What to lead with, given one patient's rows of the output."""
