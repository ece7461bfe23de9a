"""The papers' own figures, in percent. They were not measured here."""

from experiments.report.entries import Entry

# The demos and invented hospitals load under the same names, but are far smaller.
_FULL_SIZE = {"mimic3": 46_000, "mimic4": 150_000}
_METRICS = {
    "diagnosis": ("weighted_f1", "recall_at_10", "recall_at_20"),
    "medication": ("jaccard", "prauc", "f1"),
}
SOURCES = {"diagnosis": "Table II of the SHGT paper", "medication": "the CSRec paper's abstract"}
_FIGURES = {
    ("diagnosis", "mimic3"): {
        "retain": ("19.23 ± 0.21", "24.12 ± 0.16", "33.72 ± 0.25"),
        "transformer": ("18.81 ± 0.36", "23.90 ± 0.25", "33.24 ± 0.31"),
        "stagenet": ("18.32 ± 0.11", "22.62 ± 0.39", "32.29 ± 0.44"),
        "cgl": ("22.21 ± 0.09", "24.71 ± 0.07", "34.39 ± 0.11"),
        "chet": ("22.07 ± 0.18", "24.92 ± 0.15", "34.56 ± 0.14"),
        "sherbet": ("23.28 ± 0.12", "25.06 ± 0.20", "35.15 ± 0.23"),
        "adrl": ("23.88 ± 0.21", "25.64 ± 0.18", "35.30 ± 0.13"),
        "shgt": ("25.60 ± 0.15", "27.16 ± 0.11", "37.48 ± 0.13"),
    },
    ("diagnosis", "mimic4"): {
        "retain": ("26.12 ± 0.34", "30.13 ± 0.38", "41.06 ± 0.37"),
        "transformer": ("25.59 ± 0.33", "29.90 ± 0.36", "40.56 ± 0.61"),
        "stagenet": ("22.76 ± 0.26", "27.80 ± 0.43", "38.60 ± 0.34"),
        "cgl": ("29.82 ± 0.02", "32.76 ± 0.06", "42.75 ± 0.15"),
        "chet": ("29.83 ± 0.13", "34.09 ± 0.12", "43.95 ± 0.09"),
        "sherbet": ("30.44 ± 0.41", "34.47 ± 0.22", "44.65 ± 0.24"),
        "adrl": ("32.02 ± 0.14", "34.72 ± 0.08", "44.91 ± 0.11"),
        "shgt": ("34.29 ± 0.19", "36.25 ± 0.13", "46.77 ± 0.16"),
    },
    ("medication", "mimic3"): {"csrec": ("58.01", "83.56", "68.95")},
    ("medication", "mimic4"): {"csrec": ("55.82", "80.69", "64.83")},
}


def published(entry: Entry) -> dict[str, str]:
    """The paper's figure for each metric of this run.

    It is empty unless the run is of a paper's model, with no variant or leak, on all of MIMIC.
    """
    metrics = entry.metrics
    task, dataset = metrics["task"], metrics["dataset"]
    full = dataset in _FULL_SIZE and metrics["coverage"]["patients"] >= _FULL_SIZE[dataset]
    if not full or entry.reference or metrics["variant"] or metrics["leak"]:
        return {}
    figures = _FIGURES.get((task, dataset), {}).get(metrics["model"])
    return dict(zip(_METRICS[task], figures, strict=True)) if figures else {}
