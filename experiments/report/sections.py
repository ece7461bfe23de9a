"""Chooses the tables and charts that each kind of study shows."""

from collections.abc import Sequence

from experiments.report import charts, tables
from experiments.report.blocks import Chart, Section
from experiments.report.entries import Entry, Findings, with_references

_LEAKY = (
    "The rows marked LEAKY saw later visits or held-out patients on purpose, to show how far these "
    "shortcuts move a score. Never report them as results. Ordering by id also changes the targets "
    "or their histories, so it may move a score either way."
)


def single_run(entry: Entry) -> Section:
    """The results section for one run. It has one chart, since drawing would slow `train`."""
    entries = with_references([entry])
    return Section(
        "Results",
        [
            tables.scores("scores", "Test scores", entries),
            tables.intervals("scores", entries),
            tables.paired_tests("scores", entries, against=entry),
            *tables.subgroups("scores", entries),
            tables.other_metrics("scores", entries),
        ],
        _learning("scores", [entry], "validation"),
    )


def of_study(found: Findings) -> Section:
    """The results section for a study of any kind."""
    return _SECTIONS[found.kind](found)


def _comparison(found: Findings) -> Section:
    name, metric = found.kind, found.entries[0].selection_metric
    entries = sorted(
        with_references(found.entries), key=lambda entry: -tables.signed_score(entry, metric)
    )
    runs = [entry for entry in entries if not entry.reference]
    figures = [
        *_bars(name, entries),
        *_learning(name, runs, "validation"),
        *_calibration(name, runs),
    ]
    if "ddi_rate" in entries[0].headline:
        figures.append(charts.safety(name, entries))
    first = found.entries[0]
    unlike = {
        "on other targets": [run for run in runs if not run.shares(first, "targets")],
        "under other interaction rules": [
            run for run in runs if run.metrics.get("ddi_source") != first.metrics.get("ddi_source")
        ],
    }
    warnings = (
        f"Scored {how} than the rest: {', '.join(run.label for run in others)}."
        for how, others in unlike.items()
        if others
    )
    return Section(
        "Comparison",
        [
            tables.scores(name, "Models on one split", entries),
            tables.intervals(name, entries),
            tables.paired_tests(name, entries),
            *tables.subgroups(name, entries),
            tables.other_metrics(name, entries),
        ],
        figures,
        " ".join(warnings),
    )


def _against_base(found: Findings, title: str, table_title: str, warning: str) -> Section:
    name, runs, first = found.kind, found.entries, found.entries[0]
    is_base = not (first.metrics["variant"] or first.metrics["leak"])
    entries = with_references(runs) if is_base else list(runs)
    section_tables = [
        tables.scores(name, table_title, entries, rank=name != "protocol"),
        tables.intervals(name, entries),
    ]
    figures = _bars(name, entries)
    if is_base and (paired := [run for run in runs[1:] if run.shares(first, "patients")]):
        section_tables.append(tables.paired_tests(name, runs, against=first))
        figures.append(charts.changes(name, first, paired, first.selection_metric))
    same = [run.label for run in runs[1:] if run.metrics["test"] == first.metrics["test"]]
    if same:
        warning += (
            f" These score exactly as {first.label} does, so what they change may be absent from "
            f"this data or model: {', '.join(same)}."
        )
    if name == "ablation":
        figures += _learning(name, runs, "validation") + _learning(name, runs, "loss")
        section_tables += tables.subgroups(name, entries)
    return Section(title, section_tables, figures, warning.strip())


def _sensitivity(found: Findings) -> Section:
    (key,), entries = found.varied, found.entries
    name = f"sensitivity-{key}"
    figures = [charts.sweep(name, key, entries, metric) for metric in entries[0].headline]
    if "ddi" in key and "ddi_rate" in entries[0].headline:
        figures.insert(0, charts.safety(name, entries, joined=True))
    title = f"{entries[0].metrics['model']} by {key}"
    return Section(f"Sensitivity to {key}", [tables.sweep(name, title, entries)], figures)


def _grid(found: Findings) -> Section:
    entries = with_references(found.entries)
    return Section(
        "Grid search",
        [
            tables.scores("grid-winner", "The point that validation chose", entries),
            tables.grid(found.validation, entries[0]),
            tables.intervals("grid-winner", entries),
        ],
        _learning("grid-winner", found.entries, "validation"),
    )


def _bars(name: str, entries: Sequence[Entry]) -> list[Chart]:
    return [charts.bars(name, entries, metric) for metric in entries[0].headline]


def _learning(name: str, entries: Sequence[Entry], curve: str) -> list[Chart]:
    with_loss = [entry for entry in entries if any(entry.metrics["curves"]["loss"])]
    return [charts.learning(name, with_loss, curve)] if with_loss else []


def _calibration(name: str, entries: Sequence[Entry]) -> list[Chart]:
    return [
        charts.calibration(name, binned, kind)
        for kind in ("raw", "calibrated")
        if (binned := [entry for entry in entries if entry.aggregates["calibration"][kind]])
    ]


_SECTIONS = {
    "comparison": _comparison,
    "ablation": lambda found: _against_base(found, "Ablation", "The model and its variants", ""),
    "sensitivity": _sensitivity,
    "grid": _grid,
    "protocol": lambda found: _against_base(found, "Protocol", "With LEAKY shortcuts", _LEAKY),
}
