"""The runs that each study needs. Planning trains nothing, so mistakes show at once."""

import dataclasses
import hashlib
import itertools
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from ehr_jax import registry
from ehr_jax.cohort import leaks
from ehr_jax.config.run import RunConfig
from ehr_jax.errors import UserError, unknown_name
from ehr_jax.model import Model
from ehr_jax.settings import Settings, parse_assignments
from ehr_jax.storage.files import locate
from experiments.report.blocks import setting_text
from experiments.ui.cli import Options

STUDIES = ("comparison", "ablation", "sensitivity", "grid", "protocol")
PAPER = ("comparison", "ablation", "sensitivity")
SWEEPS: dict[str, dict[str, Sequence[Any]]] = {
    "shgt": {"layers": (1, 2, 3, 4), "alpha": (0, 0.1, 0.2, 0.3, 0.4, 0.5)},
    "csrec": {
        "heads": (1, 2, 3, 4, 5),
        "ddi_weight": (0, 0.5, 1, 2, 4),
        "min_prescriptions": (500, 1000, 1500, 2000, 2500, 3000),
        "atc_length": (4, 5, 7),
    },
    "csrec_plus": {"target_ddi": (0.1, 0.25, 0.5, 0.75, 1)},
}


class Job(NamedTuple):
    """A run to train, with its label and its folder's name. Several studies may share it."""

    label: str
    folder: str
    config: RunConfig


class Study(NamedTuple):
    """Runs that are reported together. `varied` names the settings in which they differ."""

    kind: str
    jobs: list[Job]
    varied: tuple[str, ...] = ()


class Plan(NamedTuple):
    """The studies to carry out. `broken` has the error of each model that could not be loaded."""

    studies: list[Study]
    broken: dict[str, str]


class Planner:
    """Turns the flags of `compare` or `study` into the runs to train.

    Args:
        options: What all the runs share.
        task: The task's name, or empty if the models imply it.
        model: The model that a study is about.
        models: The models to compare, between commas. Empty means all of the task's.
        grid: Each setting to vary with its values, as `key=a,b,c`.
    """

    def __init__(
        self,
        options: Options,
        task: str,
        *,
        model: str = "",
        models: str = "",
        grid: Sequence[str] = (),
    ) -> None:
        self._options, self._model, self._models = options, model, names_in(models)
        self.task = registry.model_spec(model, task).task.name if model else task
        self.task = self.task or _common_task(self._models)
        # Semicolons are for settings whose values hold commas.
        self._grid = {
            key: names_in(values, ";" if ";" in values else ",")
            for key, values in parse_assignments(grid).items()
        }
        if len(self._grid) < len(grid) or not all(self._grid.values()):
            raise UserError("Give each setting once, with its values: --grid=dropout=0.1,0.3.")
        self._broken: dict[str, str] = {}
        self._known: set[str] = set()
        self._protocol: Settings = {}

    def workdir(self, given: str, name: str) -> Path:
        """The study's folder: `given`, or else one named after `name` and the options.

        The default leaves out the models and the grid, so that adding to them resumes.
        """
        digest = hashlib.sha256(repr(self._options).encode()).hexdigest()[:8]
        return locate(given or f"runs/{name}-{self._options.source.dataset}-{digest}")

    def plan(self, names: Sequence[str]) -> Plan:
        """The plan for the named kinds of study. `paper` stands for those in `PAPER`."""
        for name in names or [""]:
            if name not in (*STUDIES, "paper"):
                raise unknown_name("study", name, [*STUDIES, "paper"])
        if "paper" in names:
            self._protocol = registry.model_spec(self._model, self.task).task.papers_protocol
        kinds = {*names, *(PAPER if "paper" in names else ())}
        if self._grid and not kinds & {"grid", "sensitivity"}:
            raise UserError("--grid is for --name=grid and --name=sensitivity.")
        if self._models and "comparison" not in kinds:
            raise UserError("--models is for --name=paper and --name=comparison.")
        studies = [study for kind in STUDIES if kind in kinds for study in self._studies(kind)]
        for key in self._options.settings:
            if key not in self._known and not self._broken:
                raise unknown_name("setting", key, self._known)
        return Plan(studies, self._broken)

    def _studies(self, kind: str) -> list[Study]:
        if kind == "comparison":
            return [Study(kind, self._comparison())]
        base = self._job(self._model)
        if kind == "sensitivity":
            sweeps = self._grid or SWEEPS.get(self._model)
            if not sweeps:
                raise UserError(f"Say what to sweep for {self._model}: --grid=dropout=0.1,0.3.")
            return [
                Study(kind, self._points(base, {key: values}), (key,))
                for key, values in sweeps.items()
            ]
        if kind == "grid":
            return [Study(kind, self._search(base), tuple(self._grid))]
        if kind == "protocol":
            return [Study(kind, [base, *(_leaky(base, leak) for leak in leaks.LEAKS)])]
        if not (variants := base.config.spec.variants):
            raise UserError(f"{self._model} has no variants to ablate. Try --name=sensitivity.")
        return [Study(kind, [base, *(self._job(self._model, name) for name in variants)])]

    def _comparison(self) -> list[Job]:
        known, jobs = registry.model_names(self.task), []
        for name in dict.fromkeys(filter(None, [self._model, *(self._models or known)])):
            if name not in known:
                raise unknown_name(f"model for --task={self.task}", name, known)
            try:
                registry.model_spec(name, self.task)
            except Exception as error:  # A model's import runs its author's code.
                self._broken[name] = f"it cannot be loaded: {type(error).__name__}: {error}"
            else:
                jobs.append(self._job(name))
        return jobs

    def _search(self, base: Job) -> list[Job]:
        if not self._grid:
            raise UserError("Give the grid: --grid=learning_rate=0.001,0.004 --grid=width=64,128.")
        for key in self._grid.keys() & vars(base.config.cohort):
            raise UserError(
                f"{key} changes the cohort, so validation cannot choose among its values. "
                "Sweep it with --name=sensitivity."
            )
        return self._points(base, self._grid)

    def _points(self, base: Job, grid: Mapping[str, Sequence[Any]]) -> list[Job]:
        jobs = {}
        for values in itertools.product(*grid.values()):
            config = self._config(self._model, "", dict(zip(grid, values, strict=True)))
            label = ", ".join(f"{key}={setting_text(key, config.settings[key])}" for key in grid)
            exact = repr([config.settings[key] for key in grid]).encode()
            folder = f"{_safe(f'{base.folder}-{label}')}-{hashlib.sha256(exact).hexdigest()[:6]}"
            jobs[folder] = Job(label, base.folder if config == base.config else folder, config)
        return list(jobs.values())

    def _job(self, model: str, variant: str = "") -> Job:
        label = f"{model} {variant}".strip()
        return Job(label, _safe(label), self._config(model, variant, {}))

    def _config(self, model: str, variant: str, changes: Settings) -> RunConfig:
        source, seeds, ddi_file, settings = self._options
        default = RunConfig.create(model, source, task=self.task)
        keys = set(default.settings)
        if default.spec.module.pretraining_loss is Model.pretraining_loss:
            keys.remove("pretraining_epochs")
        self._known |= keys
        # Unlike in `train`, the variant wins, or --set=layers=2 would undo w/o-T.
        keys -= default.spec.variants.get(variant, {}).keys()
        given = {key: settings[key] for key in keys & settings.keys()}
        try:
            return RunConfig.create(
                model,
                source,
                task=self.task,
                seeds=seeds,
                variant=variant,
                ddi_file=ddi_file,
                settings={**self._protocol, **given, **changes},
            )
        except UserError as error:
            raise UserError(f"{model}: {error}") from None


def names_in(text: str, separator: str = ",") -> list[str]:
    """The names between the separators, stripped, and without empty ones."""
    return [name for word in text.split(separator) if (name := word.strip())]


def _leaky(base: Job, leak: str) -> Job:
    config = dataclasses.replace(base.config, leak=leak)
    return Job(f"LEAKY: {leak}", _safe(f"{base.folder} LEAKY {leak}"), config)


def _safe(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9_.]+", "-", name)[:120]


def _common_task(models: Sequence[str]) -> str:
    pairs = registry.models()
    for name in {*models} - {model for _, model in pairs}:
        raise unknown_name("model", name, {model for _, model in pairs})
    tasks = {task for task, _ in pairs if all((task, name) in pairs for name in models)}
    if not tasks:
        raise UserError(f"{', '.join(models)} do not serve the same task.")
    if len(tasks) > 1:
        raise UserError(f"Give --task={' or --task='.join(sorted(tasks))}.")
    return tasks.pop()
