"""Writes `report.html`, and beside it a folder with each table and figure as a file."""

import base64
import dataclasses
from collections.abc import Sequence
from importlib import resources
from pathlib import Path

import jinja2

from ehr_jax.prediction import NOTICE
from ehr_jax.storage.files import write_bytes
from experiments.report import charts, provenance, sections
from experiments.report.blocks import Section, Table
from experiments.report.entries import Entry, Findings, notices, with_references
from experiments.report.formats import FORMATS, as_csv

PAGE, FILES = "report.html", "report"
_TASKS = {"diagnosis": "Diagnosis prediction", "medication": "Medication recommendation"}


def write_short_report(folder: Path, command: str) -> None:
    """Writes the page for the one run in `folder`, without separate tables and figures."""
    entry = Entry.read("", folder)
    label = f"{entry.metrics['model']} {entry.metrics['variant']}".strip()
    entry = dataclasses.replace(entry, label=label)
    _write(folder, [entry], [sections.single_run(entry)], [], command, files=False)


def write_report(
    folder: Path, findings: Sequence[Findings], failed: Sequence[str], command: str
) -> list[Section]:
    """Writes the page and its files for some studies, and returns each study's section.

    Runs in `failed` are named without the reason, which may quote the data.
    """
    results = [sections.of_study(found) for found in findings]
    entries = {entry.label: entry for found in findings for entry in found.entries}
    _write(folder, list(entries.values()), results, failed, command, files=True)
    write_bytes(folder / FILES / "results.csv", as_csv(_numbers(findings)).encode())
    return results


def _write(
    folder: Path,
    entries: Sequence[Entry],
    results: Sequence[Section],
    failed: Sequence[str],
    command: str,
    *,
    files: bool,
) -> None:
    first = entries[0]
    parts = [*results, provenance.data_section(first), provenance.reproduction_section(entries)]
    images = {}
    for part in parts:
        for chart in part.charts:
            rendered = charts.render(chart, ["svg", "pdf"] if files else ["svg"])
            images[chart.name] = base64.b64encode(rendered["svg"]).decode()
            if files:
                write_bytes(folder / FILES / f"{chart.name}.pdf", rendered["pdf"])
        for table in part.tables if files else ():
            # A table that is pasted elsewhere takes its warnings along.
            remarks = [*notices(first.metrics), part.warning] if part in results else []
            alone = table._replace(caption=" ".join([table.caption, *remarks]).strip())
            for suffix, write in FORMATS.items():
                write_bytes(folder / FILES / f"{table.name}.{suffix}", write(alone).encode())
    template = resources.files(__package__).joinpath("page.html").read_text("utf-8")
    environment = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    html = environment.from_string(template).render(
        title=f"{_TASKS.get(first.metrics['task'], 'Results')} on {first.metrics['dataset']}",
        cohort=first.metrics["cohort"],
        notices=notices(first.metrics),
        failed=failed,
        command=command,
        sections=parts,
        images=images,
        files=FILES if files else "",
        disclaimer=NOTICE,
    )
    write_bytes(folder / PAGE, html.encode())


def _numbers(findings: Sequence[Findings]) -> Table:
    """Every headline score as plain fractions, for programs."""
    rows = []
    for found in findings:
        for entry in with_references(found.entries):
            for metric in entry.headline:
                estimate = entry.estimate(metric)
                figures = (
                    f"{value:.6f}"
                    for value in (estimate.mean, estimate.per_seed.std(), *estimate.interval)
                )
                rows.append([found.kind, entry.label, entry.metrics["leak"], metric, *figures])
    header = ["study", "run", "leak", "metric", "mean", "std", "low", "high"]
    return Table("results", "", "", header, rows)
