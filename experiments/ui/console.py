"""Shows a run in a terminal, or as plain lines in a log."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

import numpy as np
from rich import box
from rich.table import Table

from ehr_jax.cohort.build import Cohort
from ehr_jax.cohort.visits import kind_name
from ehr_jax.config.run import RunConfig
from ehr_jax.prediction import NOTICE
from ehr_jax.readers.records import SPLITS
from ehr_jax.training.history import History
from ehr_jax.training.observer import Observer
from ehr_jax.training.prepare import Prepared
from experiments.report import blocks
from experiments.report.entries import notices
from experiments.ui.progress import Activity, plain_console

_LISTED_LABELS = 20
_LONG_EPOCH_S = 30


class ConsoleObserver(Observer):
    """Prints a run's progress. `brief` leaves out the cohort, which a study shows once."""

    def __init__(self, *, brief: bool = False) -> None:
        self._activity, self._brief = Activity("Reading records"), brief
        self._console = self._activity.console
        self._metric = self._quicker = ""
        self._most_epochs = 0

    def __enter__(self) -> Self:
        self._activity.__enter__()
        return self

    def __exit__(self, *exception: object) -> None:
        self._activity.__exit__(*exception)

    def started(self, config: RunConfig, folder: Path) -> None:
        self._metric = config.task.selection_metric
        if "linear" in config.spec.variants and config.variant != "linear":
            self._quicker = " With --variant=linear, time grows only in step with the data."
        self._most_epochs = config.training.epochs

    def prepared(self, prepared: Prepared) -> None:
        self._activity.update("Compiling, and the first epoch")
        if self._brief:
            return
        say, parts = self._console.print, prepared.parts
        show_cohort(prepared.cohort)
        if len(parts[0].labels) <= _LISTED_LABELS:
            say(f"Labels: {' '.join(parts[0].labels)}")
        for name, part in zip(SPLITS, parts, strict=True):
            say(
                f"{name.capitalize()}: {len(part.inputs.lengths):,} patients; "
                f"{part.scored.sum():,} targets scored, {(~part.scored).sum():,} left out."
            )
        for warning in prepared.task.warnings:
            say(warning)

    def resumed(self, history: History) -> None:
        self._console.print(f"Resuming after epoch {history.epochs}.")

    def expects(self, epoch_s: float) -> None:
        if epoch_s > _LONG_EPOCH_S:
            minutes = epoch_s / 60
            self._console.print(
                f"An epoch takes about {minutes:,.1f} minutes, so expect {10 * minutes:,.0f} to "
                f"{20 * minutes:,.0f} for the usual 10 to 20 epochs.{self._quicker}"
            )

    def epoch_done(self, history: History) -> None:
        curves = {"loss": history.loss, f"validation {self._metric}": history.validation}
        status = ", ".join(
            f"{name} {np.mean([curve[-1] for curve in own]):.4f}"
            for name, own in curves.items()
            if all(own)
        )
        self._activity.update(f"Training ({status})", history.epochs, self._most_epochs or None)
        self._activity.log(f"Epoch {history.epochs}: {status}")


def show_results(summary: Mapping[str, Any]) -> None:
    """Prints the content of a `metrics.json`."""
    say = plain_console().print
    several = len(summary["seeds"]) > 1
    ensemble = {"ensemble": summary["ensemble"]} if several else {}
    others = ensemble | summary["reference"]
    table = _table(f"Test on {summary['dataset']}", summary["model"], *others)
    for name, spread in summary["test"].items():
        figures = (f"{scores[name]:.4f}" for scores in others.values())
        std = f" ± {spread['std']:.4f}" if several else ""
        table.add_row(name, f"{spread['mean']:.4f}{std}", *figures)
    say("", table, "")
    if several:
        say(f"Mean ± std over seeds {summary['seeds']}.")
    else:
        say("This is one seed. Train with --seeds=0,1,2,3,4 to see how scores vary.")
    say(
        "Calibration error: {raw:.4f} raw, {calibrated:.4f} calibrated.".format(
            **summary["calibration_error"]
        )
    )
    for name, fact in summary["model_facts"].items():
        say(f"{name.replace('_', ' ').capitalize()}: {fact}")
    if "ddi_source" in summary:
        say(f"Interactions: {summary['ddi_source']}.")
    if (blocked := summary.get("targets", {}).get("prescribed_blocked")) is not None:
        say(f"The safety check would block a drug in {blocked:.1%} of the real prescriptions.")
    for notice in notices(summary):
        say(notice)
    say(NOTICE)
    if (timing := summary.get("timing")) and not any(summary["curves"]["loss"]):
        say(f"Fitted in {timing['train_s']:.1f} s.")
    elif timing:
        say(
            f"Best epochs {summary['best_epochs']}. Compiled in {timing['compile_s']:.1f} s, "
            f"trained in {timing['train_s']:.1f} s ({timing['train_visits_per_s']:,.0f} visits/s)."
        )


def show_table(table: blocks.Table) -> None:
    """Prints one of the report's tables."""
    shown, console = _table(*table.header), plain_console()
    for row in table.rows:
        shown.add_row(*row)
    console.print(f"\n{table.title}")
    console.print(shown)


def show_cohort(cohort: Cohort) -> None:
    """Prints what each filter left, and how much of the source the vocabularies cover."""
    say = plain_console().print
    funnel = _table("Filter", "Patients", "Visits")
    for stage in cohort.funnel:
        funnel.add_row(stage.filter, f"{stage.patients:,}", f"{stage.visits:,}")
    say(funnel, "")
    say("\n".join(cohort.coverage.summary()))
    for kind, matrix in cohort.visits.codes.items():
        if uses := matrix.nnz + cohort.outside_vocabulary[kind]:
            known = f"{matrix.shape[1]:,} {kind_name(kind)} codes"
            say(f"Vocabulary: {known}, which cover {matrix.nnz / uses:.1%} of {uses:,} uses.")


def _table(first: str, *numbers: str) -> Table:
    table = Table(first, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for heading in numbers:
        table.add_column(heading, justify="right")
    return table
