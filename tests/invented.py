"""Small invented event tables, and short ways to take them through the pipeline."""

import functools
import importlib

import jax
import numpy as np
import pandas as pd

from csrec_jax.task import MedicationTask
from ehr_jax import readers
from ehr_jax.cohort.build import build_cohort
from ehr_jax.config.run import RunConfig
from ehr_jax.model import Lesson
from ehr_jax.readers.records import Source
from ehr_jax.training import steps
from ehr_jax.training.scoring import Scorer, fitted_chunks

DIAGNOSES = ["4019", "42731", "4280", "25000", "5859", "2724", "496", "311", "2449", "53081"]
DIAGNOSES += ["5990", "486", "2859", "3051", "27800", "41401", "5849", "2761", "56400", "32723"]
DIAGNOSES += ["73300", "60000", "2749", "49390", "30000", "33829", "71590", "36500", "5715", "412"]
PROCEDURES = ["3893", "9604", "9671", "3995"]
DRUGS = ["C07AB02", "C08DB01", "C09AA03", "C03CA01", "C09CA01"]
OTHER_DRUGS = ["A10BA02", "C10AA05", "H03AA01"]
UNTREATED = "V1581"  # The diagnosis of a patient who does not follow treatment.
PAPERS = MedicationTask.papers_protocol | {"decoding": "threshold"}


def events(*visits):
    """Rows from (patient, visit, date, codes), where a code is `4019`, `icd10:I10`, `p:3893`,
    `name:Lasix` or an ATC code. An empty one makes a blank row."""
    rows = []
    for patient, visit, time, codes in visits:
        for code in codes:
            prefix, _, bare = code.rpartition(":")
            kind, system = "diagnosis", prefix or "icd9"
            if prefix == "p":
                kind, system = "procedure", "icd9"
            elif prefix == "name" or (not prefix and code[:1].isalpha()):
                kind, system = "medication", prefix or "atc"
            rows.append((str(patient), str(visit), time, kind, bare, system))
    return pd.DataFrame(rows, columns=["patient_id", "visit_id", "time", "kind", "code", "system"])


def hospital(patients=60, seed=0, longest=5):
    """Chronic diagnoses recur, and drug i goes with diagnosis i + 1."""
    rng = np.random.default_rng(seed)
    visits = []
    for patient in range(patients):
        chronic = {0, *rng.choice(np.arange(1, 6), 2), *rng.choice(len(DIAGNOSES), 2)}
        for number in range(rng.integers(2, longest + 1)):
            present = sorted({*chronic, rng.integers(len(DIAGNOSES))})
            codes = [DIAGNOSES[i] for i in present]
            codes += [f"p:{code}" for code in PROCEDURES if rng.random() < 0.3]
            codes += [d for i, d in enumerate(DRUGS) if i + 1 in present and rng.random() < 0.9]
            visits.append((f"p{patient}", f"v{patient}x{number}", f"{2000 + number}-01-15", codes))
    return events(*visits)


def clinic(patients=60):
    """The hospital with other drugs, repeated orders, and one patient in four untreated."""
    rng, frame = np.random.default_rng(0), hospital(patients)
    visits = frame.drop_duplicates("visit_id")
    untreated = frame["patient_id"].str[1:].astype(int) % 4 == 3
    reasons = visits[untreated[visits.index]].assign(code=UNTREATED)
    others = visits.assign(kind="medication", system="atc")
    others = others.assign(code=rng.choice(OTHER_DRUGS, len(visits)))
    frame = pd.concat([frame[~untreated | (frame["kind"] != "medication")], reasons, others])
    orders = np.where(frame["kind"] == "medication", rng.integers(1, 4, len(frame)), 1)
    return frame.iloc[np.arange(len(frame)).repeat(orders)].reset_index(drop=True)


def patient(*visits, name="new"):
    """One patient with a visit a year from 2020, each a list of codes."""
    return events(*[(name, f"{name}{i}", f"{2020 + i}-01-01", c) for i, c in enumerate(visits)])


def small(model):
    """Settings under which a model is quick. `model` is a name or `TASK.NAME`."""
    return importlib.import_module(f"tests.models.test_{model.rpartition('.')[2]}").SMALL


def config_for(model, path="", seeds=(0,), variant="", **settings):
    task, _, name = model.rpartition(".")
    source, settings = Source("table", str(path)), small(model) | settings
    return RunConfig.create(
        name, source, task=task, seeds=seeds, variant=variant, settings=settings
    )


def cohort_of(frame, config):
    return build_cohort(readers.from_dataframe(frame), config)


class Untrained:
    """A model with random parameters, none of them zero, and the priors of all of a table."""

    def __init__(self, model, frame=None, spread=0.3, **settings):
        self.config = config_for(model, **settings)
        self.spec = self.config.spec
        self.cohort = cohort_of(hospital(12) if frame is None else frame, self.config.cohort)
        self.examples = self.spec.task.examples(self.cohort)
        self.priors = self.spec.priors(
            self.examples, self.spec.task.with_knowledge().knowledge, self.config.model
        )
        self.model = self.config.module(self.cohort.visits.vocabularies)
        self.everyone = np.ones(len(self.cohort.split), bool)
        self.batcher = self.spec.batcher(self.examples, 0)
        ((self.patients, self.budget),) = self.batcher.packer.plan(self.everyone)
        self.batch, self.slots = self.batcher.batch(self.patients, self.budget)
        scored = self.examples.scored[self.slots] & (self.slots >= 0)
        self.lesson = Lesson(self.examples.truth[self.slots], scored, np.int32(0))
        self._spread = spread

    @functools.cached_property
    def params(self):
        """Large enough for every term to show in the output. A model with `fit` is fitted."""
        if self.spec.fit:
            return self.spec.fit(self.model, self.priors, self.examples, 0)
        start = functools.partial(steps.initialize, self.model, self.config.training)
        shapes = jax.eval_shape(start, steps.Member(0, {}), self.priors, self.batch, self.lesson)
        rng = np.random.default_rng(0)
        return jax.tree.map(
            lambda leaf: rng.normal(0, self._spread, leaf.shape).astype(np.float32), shapes.params
        )

    def output(self, batch=None, priors=None):
        apply = jax.jit(self.model.apply)
        return apply({"params": self.params}, priors or self.priors, batch or self.batch)

    def loss(self, method="loss"):
        """In training mode."""
        apply = jax.jit(functools.partial(self.model.apply, method=method))
        arguments = {"params": self.params}, self.priors, self.batch, self.lesson
        return apply(*arguments, rngs={"noise": jax.random.key(0)})

    def scores(self, examples):
        params = jax.tree.map(lambda leaf: leaf[None], self.params)
        everyone = np.ones(len(examples.inputs.lengths), bool)
        batcher = self.spec.batcher(examples, self.config.training.batch_size)
        scorer, (chunk,) = (
            Scorer(self.model, self.priors),
            fitted_chunks(batcher, examples, everyone),
        )
        return scorer(scorer.load(params), chunk)[0]
