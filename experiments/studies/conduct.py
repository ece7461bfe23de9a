"""Trains a plan's runs, or resumes them, and reports on those that finish."""

from pathlib import Path

import jax
import numpy as np

from ehr_jax.api import train_in
from ehr_jax.cohort.cache import load_cohort
from ehr_jax.config.run import RunConfig
from ehr_jax.errors import UserError
from ehr_jax.storage import workdir
from ehr_jax.training import ownership
from experiments.report import page
from experiments.report.entries import Entry, Findings, notices
from experiments.studies.grid import search
from experiments.studies.isolation import attempt
from experiments.studies.plans import Job, Plan, Study
from experiments.ui.console import show_cohort, show_table
from experiments.ui.progress import Activity
from experiments.ui.tensorboard import LoggingObserver

RUNS, GRID = "runs", "grid"


def conduct(plan: Plan, folder: Path, command: str) -> None:
    """Raises at the end if any run failed, once the others are reported."""
    failures = dict(plan.broken)
    if jobs := [job for study in plan.studies for job in study.jobs]:
        _check(jobs, folder)
        with workdir.locked(folder):
            runner = _Runner(folder, failures)
            if findings := [own for own in map(runner.findings, plan.studies) if own.entries]:
                _report(folder, findings, list(failures), command)
    if failures:
        reasons = "".join(f"\n  {label}: {reason}" for label, reason in failures.items())
        raise UserError(f"These runs failed. The same command tries them again.{reasons}")


def _report(folder: Path, findings: list[Findings], failed: list[str], command: str) -> None:
    for section in page.write_report(folder, findings, failed, command):
        show_table(section.tables[0])
    print(*notices(findings[0].entries[0].metrics), sep="\n")
    print(f"The report is {folder / page.PAGE}")


def _check(jobs: list[Job], folder: Path) -> None:
    """Faults that would fail every run stop the study before it starts."""
    if (folder / workdir.CONFIG).exists():
        raise UserError(f"{folder} holds a single run. Choose another --workdir.")
    for job in jobs:
        ownership.check(folder / RUNS / job.folder, job.config)
    if error := attempt(_read, jobs[0].config).error:
        raise UserError(error)


class _Runner:
    def __init__(self, folder: Path, failures: dict[str, str]) -> None:
        self._folder, self._failures = folder, failures
        self._errors: dict[str, str] = {}

    def findings(self, study: Study) -> Findings:
        """Trains the study's runs, or for a grid its winner."""
        jobs, validation = study.jobs, {}
        if study.kind == "grid":
            outcomes = search(study, self._folder / GRID)
            self._failures |= {label: own.error for label, own in outcomes.items() if own.error}
            validation = {label: own.value for label, own in outcomes.items() if not own.error}
            winner = max(validation, key=lambda label: np.mean(validation[label]), default=None)
            jobs = [job for job in jobs if job.label == winner]
        entries = [entry for job in jobs if (entry := self._entry(job))]
        return Findings(study.kind, entries, study.varied, validation)

    def _entry(self, job: Job) -> Entry | None:
        folder = self._folder / RUNS / job.folder
        if job.folder not in self._errors:
            print(f"\nRun {len(self._errors) + 1}: {job.label}", flush=True)
            self._errors[job.folder] = attempt(_train, job.config, folder).error
        if error := self._errors[job.folder]:
            print(f"{job.label} failed: {error}", flush=True)
            self._failures[job.label] = error
            return None
        return Entry.read(job.label, folder)


def _read(config: RunConfig) -> None:
    if jax.process_count() > 1:
        raise UserError("`compare` and `study` run on one host. On several, use `train`.")
    with Activity("Reading records"):
        config.task.with_knowledge(config.ddi_file)
        cohort = load_cohort(config.source, config.cohort)
    show_cohort(cohort)


def _train(config: RunConfig, folder: Path) -> None:
    with LoggingObserver(brief=True) as observer:
        metrics = train_in(folder, config, observer)
    scores = (f"{name} {metrics['test'][name]['mean']:.4f}" for name in config.task.headline)
    print(f"Test{', LEAKY' if config.leak else ''}: {', '.join(scores)}", flush=True)
