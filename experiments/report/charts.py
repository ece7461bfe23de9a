"""Figures. Each has one panel, so that the page can stack them on a narrow screen."""

import io
import warnings
from collections.abc import Sequence

import numpy as np
lazy import matplotlib
lazy from matplotlib.axes import Axes
lazy from matplotlib.figure import Figure

from ehr_jax.metrics.statistics import LEVEL, difference
from experiments.report.blocks import Chart, setting_text, title_of
from experiments.report.entries import Entry

_BLUE, _GREY, _RED = "#1f6fb2", "#8a929b", "#c0392b"
_COLOURS = (_BLUE, "#e08214", "#1b9e77", "#cc79a7", "#6a51a3", "#56b4e9", "#8c510a", "#333333")
_DASHES, _MARKERS = ("-", "--", ":"), "osD^v"
_WIDTH = 4.8
_STYLE = {
    "text.parse_math": False,  # A dollar sign in a label is a dollar sign.
    "text.usetex": False,
    "font.size": 9,
    "legend.fontsize": 8,
    "legend.frameon": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "axes.grid": True,
    "axes.formatter.useoffset": False,
    "grid.color": "#e8eaed",
    "pdf.fonttype": 42,  # Publishers refuse Type 3 fonts.
    "svg.hashsalt": "ehr-jax",
}


def render(chart: Chart, formats: Sequence[str]) -> dict[str, bytes]:
    """Draws a chart, and returns the image in each format, such as `svg` or `pdf`."""
    images = {}
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure = Figure((_WIDTH, chart.height), layout="constrained")
        chart.draw(figure.subplots())
        for name in formats:
            figure.savefig(image := io.BytesIO(), format=name)
            figure.set_layout_engine("none")
            images[name] = image.getvalue()
    return images


def bars(name: str, entries: Sequence[Entry], metric: str) -> Chart:
    """A bar chart of each entry's mean test score, with its interval and its seeds' scores."""

    def draw(axes: Axes) -> None:
        for place, entry in enumerate(entries):
            estimate = entry.estimate(metric)
            colour = _GREY if entry.reference else _RED if entry.metrics["leak"] else _BLUE
            axes.barh(place, 100 * estimate.mean, 0.65, color=colour, alpha=0.55)
            axes.hlines(place, *np.multiply(100, estimate.interval), color="black", linewidth=1)
            axes.plot(100 * estimate.per_seed, [place] * len(estimate.per_seed), "k|", markersize=5)
        _name_rows(axes, entries, f"{title_of(metric)} (%)")

    caption = f"{title_of(metric)}. Lines are {LEVEL:.0%} intervals, and ticks are seeds."
    return Chart(f"{name}-{metric}", caption, draw, _rows_height(entries))


def changes(name: str, base: Entry, others: Sequence[Entry], metric: str) -> Chart:
    """A forest plot of each entry's paired difference from `base`.

    Bars start at zero, which hides the small differences that pairing resolves.
    """

    def draw(axes: Axes) -> None:
        for place, entry in enumerate(others):
            change = difference(entry.estimate(metric), base.estimate(metric))
            axes.hlines(place, 100 * change.low, 100 * change.high, color=_BLUE)
            axes.plot(100 * change.mean, place, "o", color=_BLUE)
        axes.axvline(0, color="black", linewidth=0.8)
        _name_rows(axes, others, f"Change in {title_of(metric)} (points)")

    caption = f"{title_of(metric)} less that of {base.label}, with paired {LEVEL:.0%} intervals."
    return Chart(f"{name}-change-{metric}", caption, draw, _rows_height(others))


def sweep(name: str, key: str, entries: Sequence[Entry], metric: str) -> Chart:
    """A line chart of a test metric against the values of the setting `key`."""

    def draw(axes: Axes) -> None:
        values = [entry.config["settings"][key] for entry in entries]
        scores = 100 * np.array([entry.per_seed(metric) for entry in entries])
        axes.errorbar(
            range(len(values)), scores.mean(1), scores.std(1), marker="o", color=_BLUE, capsize=3
        )
        axes.set_xticks(range(len(values)), [setting_text(key, value) for value in values])
        axes.set(xlabel=key, ylabel=f"{title_of(metric)} (%)")

    caption = f"{title_of(metric)} against {key}, with the standard deviation over seeds."
    return Chart(f"{name}-{metric}", caption, draw, 2.5)


def learning(name: str, entries: Sequence[Entry], curve: str) -> Chart:
    """Learning curves by epoch, one for each entry and seed. `curve` is `loss` or `validation`."""
    what = (
        "Training loss"
        if curve == "loss"
        else f"Validation {title_of(entries[0].selection_metric)}"
    )

    def draw(axes: Axes) -> None:
        for place, entry in enumerate(entries):
            for seed, values in enumerate(entry.metrics["curves"][curve]):
                axes.plot(
                    range(1, len(values) + 1),
                    np.multiply(values, 1 if curve == "loss" else 100),
                    label=None if seed else entry.label,
                    marker="." if len(values) == 1 else None,
                    linewidth=1,
                    **_line(place),
                )
        axes.set(xlabel="Epoch", ylabel=what if curve == "loss" else f"{what} (%)")
        axes.locator_params(axis="x", integer=True, min_n_ticks=1)
        _legend(axes)

    caption = f"{what} by epoch, a line for each seed."
    return Chart(f"{name}-{curve}", caption, draw, _height(entries))


def calibration(name: str, entries: Sequence[Entry], kind: str) -> Chart:
    """A reliability diagram with a line for each entry. `kind` is `raw` or `calibrated`."""

    def draw(axes: Axes) -> None:
        axes.plot([0, 1], [0, 1], color=_GREY, linewidth=0.8)
        for place, entry in enumerate(entries):
            bins = entry.aggregates["calibration"][kind]
            stated, observed = (
                [one_bin[key] for one_bin in bins] for key in ("stated", "observed")
            )
            axes.plot(stated, observed, marker=".", linewidth=1, label=entry.label, **_line(place))
        axes.set(xlabel=f"Stated probability, {kind}", ylabel="Observed share")
        _legend(axes)

    caption = f"Calibration of the ten best labels, {kind}. The diagonal is perfect."
    return Chart(f"{name}-calibration-{kind}", caption, draw, _height(entries))


def safety(name: str, entries: Sequence[Entry], *, joined: bool = False) -> Chart:
    """A scatter plot of Jaccard against DDI rate. `joined` links the points in their order."""

    def draw(axes: Axes) -> None:
        rates, scores = (
            [100 * entry.estimate(metric).mean for entry in entries]
            for metric in ("ddi_rate", "jaccard")
        )
        if joined:
            axes.plot(rates, scores, color=_GREY, linewidth=1)
        for place, entry in enumerate(entries):
            marker, colour = _MARKERS[place % len(_MARKERS)], _line(place)["color"]
            axes.plot(rates[place], scores[place], marker, color=colour, label=entry.label)
        axes.axvline(100 * entries[0].aggregates["prescribed_ddi_rate"], color=_GREY, linestyle=":")
        axes.set(xlabel="DDI rate (%)", ylabel="Jaccard (%)")
        _legend(axes)

    caption = "Accuracy against DDI rate. The dotted line is the rate in the data's prescriptions."
    return Chart(f"{name}-accuracy-ddi", caption, draw, _height(entries))


def _name_rows(axes: Axes, entries: Sequence[Entry], measured: str) -> None:
    axes.set_yticks(range(len(entries)), [entry.label for entry in entries])
    axes.set(xlabel=measured, ylim=(len(entries) - 0.5, -0.5))
    axes.grid(False, axis="y")


def _rows_height(entries: Sequence[Entry]) -> float:
    return 0.8 + 0.25 * max(len(entries), 3)


def _line(place: int) -> dict:
    turn, colour = divmod(place, len(_COLOURS))
    return {"color": _COLOURS[colour], "linestyle": _DASHES[turn % len(_DASHES)]}


def _legend(axes: Axes) -> None:
    axes.legend(loc="upper left", bbox_to_anchor=(1, 1), handlelength=1.6)


def _height(entries: Sequence[Entry]) -> float:
    return max(3.0, 0.6 + 0.18 * len(entries))
