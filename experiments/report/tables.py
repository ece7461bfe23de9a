"""Builds the report's tables of scores and of significance tests."""

import itertools
from collections.abc import Mapping, Sequence

import numpy as np

from ehr_jax.evaluation.subgroups import FEWEST_PATIENTS
from ehr_jax.metrics.statistics import DRAWS, LEVEL, difference, holm
from experiments.report.blocks import MISSING, Table, percent, title_of
from experiments.report.entries import Entry
from experiments.report.published import SOURCES, published

_WITHHELD = "withheld"


def mean_and_std(per_seed: Sequence[float] | np.ndarray) -> str:
    """Seeds' scores as their mean ± standard deviation in percent, or the one seed's score."""
    mean = percent(float(np.mean(per_seed)))
    return f"{mean} ± {percent(float(np.std(per_seed)))}" if len(per_seed) > 1 else mean


def signed_score(entry: Entry, metric: str) -> float:
    """An entry's mean test score, negated for the DDI rate so that higher is always better."""
    return entry.estimate(metric).mean * (-1 if metric == "ddi_rate" else 1)


def scores(name: str, title: str, entries: Sequence[Entry], *, rank: bool = True) -> Table:
    """The table of headline test scores, beside any published ones.

    With `rank`, the best in each column is in bold.
    """
    first = entries[0]
    header, rows = ["Model"], [[entry.label] for entry in entries]
    strong, papers = set(), [published(entry) for entry in entries]
    for metric in first.headline:
        # The lowest DDI rate goes to whoever recommends least, so it is no prize.
        if rank and metric != "ddi_rate":
            means = np.round([signed_score(entry, metric) for entry in entries], 4)
            strong |= {(int(row), len(header)) for row in np.flatnonzero(means == means.max())}
        header.append(title_of(metric))
        for row, entry in zip(rows, entries, strict=True):
            row.append(mean_and_std(entry.per_seed(metric)))
        if any(metric in paper for paper in papers):
            header.append(f"{title_of(metric)}, published")
            for row, paper in zip(rows, papers, strict=True):
                row.append(paper.get(metric, ""))
    caption = _units(first) + (" The best is in bold." if rank else "")
    if any(papers):
        source = SOURCES[first.metrics["task"]]
        caption += f" Published figures are from {source}, with its own cohort and split."
    return Table(name, title, caption, header, rows, strong)


def sweep(name: str, title: str, entries: Sequence[Entry]) -> Table:
    """The table of validation and test scores for each value of a swept setting."""
    first, metric = entries[0], entries[0].selection_metric
    header = ["Setting", "Labels", f"Validation {title_of(metric)}", *map(title_of, first.headline)]
    rows = [
        [
            entry.label,
            f"{len(entry.metrics['labels']):,}",
            mean_and_std(entry.metrics["validation"][metric]["per_seed"]),
            *(mean_and_std(entry.per_seed(headline)) for headline in first.headline),
        ]
        for entry in entries
    ]
    caption = f"{_units(first)} Choose a value by the validation column."
    if not all(entry.shares(first, "targets") for entry in entries):
        caption += " The targets differ between rows, so each row is a different problem."
    return Table(name, title, caption, header, rows)


def grid(validation: Mapping[str, Sequence[float]], winner: Entry) -> Table:
    """The table of a grid search's points, from the best validation score to the worst."""
    ranked = sorted(validation, key=lambda label: -np.mean(validation[label]))
    return Table(
        "grid",
        "Every point on validation data",
        "In percent, mean ± standard deviation over seeds. Only the first was scored on test.",
        ["Point", f"Validation {title_of(winner.selection_metric)}"],
        [[label, mean_and_std(validation[label])] for label in ranked],
        {(0, 1)},
    )


def intervals(name: str, entries: Sequence[Entry]) -> Table:
    """The table of bootstrap intervals for each entry's headline metrics."""
    metrics = entries[0].headline
    return Table(
        f"{name}-intervals",
        f"{LEVEL:.0%} intervals",
        f"For the mean over seeds, in percent, from {DRAWS:,} resamples of the test patients.",
        ["Model", *map(title_of, metrics)],
        [
            [entry.label, *(_range(*entry.estimate(m).interval) for m in metrics)]
            for entry in entries
        ],
    )


def paired_tests(name: str, entries: Sequence[Entry], against: Entry | None = None) -> Table:
    """The table of paired tests of each entry against `against`, or else the best of the others.

    The test scores pick that best, so then every pair counts towards Holm's correction.
    """
    metrics, places = entries[0].headline, range(len(entries))
    pairs = [
        (i, j)
        for i, j in itertools.permutations(places, 2)
        if entries[i].shares(entries[j], "patients") and (not against or entries[j] is against)
    ]
    estimates = [{metric: entry.estimate(metric) for metric in metrics} for entry in entries]
    differences = {
        (metric, i, j): difference(estimates[i][metric], estimates[j][metric])
        for metric in metrics
        for i, j in pairs
    }
    family = {
        (metric, frozenset(pair)): change.p for (metric, *pair), change in differences.items()
    }
    corrected = dict(zip(family, holm([*family.values()]), strict=True))
    rows: list[list[str]] = []
    strong = set()
    for i in sorted({i for i, _ in pairs}):
        rivals = [j for first, j in pairs if first == i]
        j = max(rivals, key=lambda j: signed_score(entries[j], entries[0].selection_metric))
        row = [entries[i].label, entries[j].label]
        for metric in metrics:
            change, p = differences[metric, i, j], corrected[metric, frozenset((i, j))]
            if p < 1 - LEVEL:
                strong |= {(len(rows), len(row)), (len(rows), len(row) + 1)}
            row += [f"{percent(change.mean)} {_range(change.low, change.high)}", _p_value(p)]
        rows.append(row)
    best = f"the best other model by {title_of(entries[0].selection_metric)}"
    caption = (
        f"Differences from {against.label if against else best} in percentage points, with "
        f"uncorrected {LEVEL:.0%} intervals that count both patients and seeds. Holm's correction "
        f"of p covers {len(family)} tests: every {'row' if against else 'pair of models'} on "
        f"every metric. Bold marks p below {1 - LEVEL:.2f}."
    )
    if len(rows) < len(entries) - bool(against):
        caption += " A run with other test patients cannot be paired, and is left out."
    header = ["Model", "Against", *(cell for metric in metrics for cell in (title_of(metric), "p"))]
    return Table(f"{name}-tests", "Paired tests", caption, header, rows, strong, text_columns=2)


def subgroups(name: str, entries: Sequence[Entry]) -> list[Table]:
    """A table for each way to divide the test set. Only runs on the first one's targets appear."""
    entries = [entry for entry in entries if entry.shares(entries[0], "targets")]
    first, tables = entries[0], []
    listed = "recommended" if "ddi_rate" in first.headline else "in the top 10"
    for by in dict.fromkeys(group["by"] for group in first.subgroups):
        groups = [group for group in first.subgroups if group["by"] == by]
        if not any(group["patients"] for group in groups):
            continue
        rows = [
            ["Patients", *(f"{g['patients']:,}" if g["patients"] else _WITHHELD for g in groups)]
        ]
        for entry in entries:
            values = {g["group"]: g["value"] for g in entry.subgroups if g["by"] == by}
            cells = (percent(values[g["group"]]) if g["patients"] else "" for g in groups)
            rows.append([entry.label, *cells])
        metric = groups[0]["metric"]
        what = f"The share of true labels {listed}" if metric == "recall" else title_of(metric)
        caption = f"{what}, in percent."
        if by == "Label rarity":
            caption += " The rare labels together make up a fifth of the training targets."
        if not all(group["patients"] for group in groups):
            caption += (
                f" A group under {FEWEST_PATIENTS} patients is withheld, as is one that would "
                "give such a group away."
            )
        header = ["Model", *(group["group"] for group in groups)]
        slug = by.lower().replace(" ", "-")
        tables.append(Table(f"{name}-by-{slug}", f"By {by.lower()}", caption, header, rows))
    return tables


def other_metrics(name: str, entries: Sequence[Entry]) -> Table:
    """The table of the test metrics that are not headline ones, and of calibration error."""
    first = entries[0]
    metrics = [metric for metric in first.metrics["test"] if metric not in first.headline]
    # The task's own subgroup metrics have no minimum size.
    of_subgroups = "rare_", "first_visit_", "recurring_", "new_", "recommended_when_none"
    metrics = [metric for metric in metrics if not metric.startswith(of_subgroups)]
    rows = [
        [
            entry.label,
            *(percent(entry.per_seed(metric).mean()) for metric in metrics),
            *(
                MISSING if entry.reference else percent(entry.metrics["calibration_error"][kind])
                for kind in ("raw", "calibrated")
            ),
        ]
        for entry in entries
    ]
    header = [
        "Model",
        *(m.replace("_", " ").replace("ddi", "DDI") for m in metrics),
        "ECE raw",
        "ECE calibrated",
    ]
    caption = "In percent, mean over seeds. ECE is the calibration error of the seeds' ensemble."
    return Table(f"{name}-other-metrics", "Other metrics", caption, header, rows)


def _units(entry: Entry) -> str:
    seeds, ddi = len(entry.metrics["seeds"]), entry.metrics.get("ddi_source")
    over = f"mean ± standard deviation over {seeds} seeds" if seeds > 1 else "from one seed"
    return f"Test scores in percent, {over}." + (f" Interactions: {ddi}." if ddi else "")


def _range(low: float, high: float) -> str:
    return f"[{percent(low)}, {percent(high)}]"


def _p_value(p: float) -> str:
    return "<0.001" if p < 0.001 else f"{p:.3f}"
