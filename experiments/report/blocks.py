"""The tables, charts and sections of a report. Their text is plain; each format escapes it."""

import dataclasses
from collections.abc import Callable, Collection, Sequence
from pathlib import PurePath
from typing import Any, NamedTuple

lazy from matplotlib.axes import Axes

MISSING = "n/a"
_TITLES = {
    "weighted_f1": "w-F1",
    "recall_at_10": "R@10",
    "recall_at_20": "R@20",
    "jaccard_all_visits": "Jaccard, all visits",
    "jaccard": "Jaccard",
    "prauc": "PRAUC",
    "f1": "F1",
    "ddi_rate": "DDI rate",
}

# An alias is evaluated on use, so `Chart` does not import Matplotlib.
type Draw = Callable[[Axes], None]


class Table(NamedTuple):
    """A table whose cells are already formatted as text.

    Attributes:
        name: The stem of the files that it is written to.
        strong: The row and column of each cell in bold.
        text_columns: How many columns, from the left, hold words and not figures.
    """

    name: str
    title: str
    caption: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    strong: Collection[tuple[int, int]] = ()
    text_columns: int = 1


class Chart(NamedTuple):
    """A figure with one panel, not yet drawn.

    Attributes:
        name: The stem of the file that it is written to.
        draw: Draws it on the given Matplotlib axes.
        height: In inches.
    """

    name: str
    caption: str
    draw: Draw
    height: float = 3.0


@dataclasses.dataclass(frozen=True)
class Section:
    """A titled part of the page. It shows its first table, its charts, and then the rest."""

    title: str
    tables: Sequence[Table]
    charts: Sequence[Chart] = ()
    warning: str = ""


def title_of(metric: str) -> str:
    """A metric's name as the papers print it, such as R@10 for `recall_at_10`."""
    return _TITLES.get(metric, metric)


def percent(fraction: float | None) -> str:
    """A fraction in percent with two decimals, or `MISSING` for None and NaN."""
    if fraction is None or fraction != fraction:
        return MISSING
    return f"{round(100 * fraction, 2) + 0:.2f}".replace("-", "−")


def setting_text(key: str, value: Any) -> str:
    """A setting's value as a user would type it. A file's path is cut to its name."""
    if key.endswith("_file"):
        return PurePath(value).name
    if isinstance(value, list | tuple):
        return ",".join(map(str, value))
    if isinstance(value, float):
        return f"{value:.12g}"
    return str(value).lower() if isinstance(value, bool) else str(value)
