"""The sections on the data, and on how to repeat the runs."""

from collections.abc import Mapping, Sequence
from typing import Any

from ehr_jax.cohort.visits import kind_name
from experiments.report.blocks import Section, Table, percent, setting_text
from experiments.report.entries import Entry


def data_section(entry: Entry) -> Section:
    """The section on a run's cohort: its statistics, filters, split and mapping coverage."""
    cohort = entry.metrics["cohort"]
    statistics = [[name, _number(value)] for name, value in entry.aggregates["dataset"].items()]
    funnel = [[s["filter"], _number(s["patients"]), _number(s["visits"])] for s in cohort["funnel"]]
    split = [[name, *map(_number, part.values())] for name, part in cohort["split"].items()]
    of = f"The cohort of {entry.label}."
    return Section(
        "Data",
        [
            Table("dataset", "Dataset statistics", of, ["Statistic", "Value"], statistics),
            Table(
                "funnel",
                "Cohort funnel",
                "What is left after each filter.",
                ["Filter", "Patients", "Visits"],
                funnel,
            ),
            Table(
                "split",
                "Split",
                "By patient. A target without a known label is left out.",
                ["Part", "Patients", "Targets scored", "Left out"],
                split,
            ),
            Table(
                "coverage",
                "Mapping coverage",
                "How much of the source the models see.",
                ["Of", "Count", "Covered (%)"],
                _coverage(entry.metrics),
            ),
        ],
    )


def reproduction_section(entries: Sequence[Entry]) -> Section:
    """The section on how to repeat the runs: settings, versions, fingerprints and training time."""
    # A sweep passes through the model's own run, which is listed once.
    entries = [
        entry
        for i, entry in enumerate(entries)
        if all(entry.config != e.config for e in entries[:i])
    ]
    facts: dict[str, dict[str, list[str]]] = {}
    for entry in entries:
        fingerprints = {f"Fingerprint: {k}": v for k, v in entry.config["fingerprints"].items()}
        if digest := entry.metrics.get("drug_map_sha256"):
            fingerprints["Fingerprint: drug_map_sha256"] = digest
        for name, value in (entry.aggregates["environment"] | fingerprints).items():
            facts.setdefault(name, {}).setdefault(value, []).append(entry.label)
    environment = [
        [name, value if len(labels) > len(entries) / 2 else f"{value} ({', '.join(labels)})"]
        for name, values in facts.items()
        for value, labels in values.items()
    ]
    costs = [
        [
            entry.label,
            ", ".join(map(str, entry.metrics["best_epochs"])),
            *(f"{entry.metrics['timing'][key]:.1f}" for key in ("compile_s", "train_s")),
        ]
        for entry in entries
    ]
    return Section(
        "Repeating it",
        [
            Table(
                "settings",
                "Settings",
                "Each can be given as --set=key=value, but for the seeds and a leak.",
                ["Run", "Settings"],
                _setting_rows(entries),
                text_columns=2,
            ),
            Table(
                "environment",
                "Versions, hardware and data",
                "Equal fingerprints mean equal content, whatever files it came from.",
                ["What", "Value"],
                environment,
                text_columns=2,
            ),
            Table(
                "training",
                "Training",
                "Seconds for all seeds together, without validation.",
                ["Run", "Best epochs", "Compiling", "Training"],
                costs,
            ),
        ],
    )


def _coverage(metrics: Mapping[str, Any]) -> list[list[str]]:
    """Unmapped drugs go unnamed: their names are free text from the records."""
    coverage, cohort = metrics["coverage"], metrics["cohort"]
    counts = {
        "Drug orders, mapped to ATC": (
            coverage["mapped_medication_rows"],
            coverage["unmapped_medication_rows"],
        )
    }
    for kind, inside in cohort["inside_vocabulary"].items():
        counts[f"Uses of {kind_name(kind)} codes, in the vocabulary"] = (
            inside,
            cohort["outside_vocabulary"][kind],
        )
    return [
        [name, _number(inside + outside), percent(inside / (inside + outside))]
        for name, (inside, outside) in counts.items()
        if inside + outside
    ]


def _setting_rows(entries: Sequence[Entry]) -> list[list[str]]:
    """What the models share, then the rest of each, then how each further run departs from it."""
    models: dict[str, Entry] = {}
    for entry in entries:
        models.setdefault(entry.config["model"], entry)
    first, *others = map(_settings, models.values())
    shared = {
        key: value for key, value in first.items() if all(o.get(key) == value for o in others)
    }
    rows = [["all, unless stated", _listed(shared)]] if others else []
    for entry in entries:
        model = models[entry.config["model"]]
        stated = _settings(model) if entry is not model else shared if others else {}
        rest = {key: value for key, value in _settings(entry).items() if stated.get(key) != value}
        prefix = "" if entry is model else f"As {model.label}, but "
        rows += [[entry.label, prefix + _listed(rest)]] if rest else []
    return rows


def _settings(entry: Entry) -> dict[str, str]:
    config = entry.config
    leak = {"leak": config["leak"]} if config["leak"] else {}
    settings = {"seeds": config["seeds"], **leak, **config["settings"]}
    return {key: setting_text(key, value) for key, value in settings.items()}


def _listed(settings: Mapping[str, str]) -> str:
    return "; ".join(f"{key}={value}" for key, value in settings.items())


def _number(value: float) -> str:
    return f"{value:,}" if isinstance(value, int) else f"{value:,.1f}"
