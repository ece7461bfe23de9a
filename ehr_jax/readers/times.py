"""Reads dates as databases, spreadsheets and people write them, and never guesses their order."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import pyarrow as pa

from ehr_jax.readers import values
from ehr_jax.tabular.columns import Column, pandas_text

_TIME = "datetime64[s]"
_DAYS_PER_YEAR = 365.2425
_YEAR_LAST = r"^(\d{1,2})[./-] ?(\d{1,2})[./-] ?(\d{4})\b"
_TOWARD_ISO = {
    r"\s+": " ",
    r"^(\d{4})[./](\d{1,2})[./](\d{1,2})\b": r"\1-\2-\3",
    r"^(\d{4})(\d\d)(\d\d) ": r"\1-\2-\3 ",
    r"^(\d{8})(\d{4})": r"\1T\2",
}
_ISO_DATE = r"^\d{4}-\d{1,2}-\d{1,2}|^\d{8}(?:$|T)"
# The lenient parser finds a meaning for almost any text, and takes what is absent from today's
# date. So it sees only a whole, possible date with at most a clock and a zone.
_YEAR, _MONTH, _DAY = r"[12]\d{3}", r"(?:0?[1-9]|1[0-2])", r"(?:0?[1-9]|[12]\d|3[01])"
_NAMED_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}\.?"
_NTH_DAY = rf"{_DAY}(?:st|nd|rd|th)?"
_DATE = (
    rf"{_YEAR}-{_MONTH}-{_DAY}"
    rf"|{_NTH_DAY}\.?[ /-]?{_NAMED_MONTH},?[ /-]?{_YEAR}"
    rf"|{_NAMED_MONTH}[ /-]{_NTH_DAY}(?:, ?|[ /-]){_YEAR}"
)
_HALF_DAY = r" ?[ap]\.?m\.?"
_CLOCK = rf"\d\d?(?:[:h]\d\d(?::\d\d(?:[.,]\d{{1,9}})?)?(?:{_HALF_DAY})?|{_HALF_DAY})"
_ZONE = r"z|utc|gmt|[+-](?:0\d|1[0-4])(?::?[0-5]\d)?"
_WEEKDAY = r"(?:mon|tue|wed|thu|fri|sat|sun)[a-z]{0,6},? "
_SPELLED_OUT = rf"(?i)^(?:{_WEEKDAY})?(?:{_DATE})(?:(?:t|,? | at ){_CLOCK}(?: ?(?:{_ZONE}))?)?$"
# Up to 2228, since MIMIC shifts its years. Most six-digit dates, such as 202003, lie above that.
_EXCEL_SERIAL = r"(?:\d|1[01])\d{4}(?:[.,]\d+)?"
_EXCEL_EPOCH = np.datetime64("1899-12-30", "s")


def parse(column: Column, origin: str, beside: Sequence[Column] = ()) -> np.ndarray:
    """Parses a column into times in seconds, with NaT where it is missing.

    A time that names a zone becomes UTC. Dates in the columns `beside` help to settle whether the
    day or the month comes first.
    """
    try:
        parsed = column.categories.cast(pa.timestamp("us"))
        distinct = parsed.to_numpy(zero_copy_only=False).astype(_TIME)
    except pa.ArrowInvalid:
        distinct = _parse_spellings(column, origin, beside)
    return column.spread(distinct, "NaT")


def years_between(start: np.ndarray, end: np.ndarray) -> np.ndarray:
    """The time from `start` to `end` in years, with a fraction."""
    return (end - start) / np.timedelta64(1, "D") / _DAYS_PER_YEAR


def end_of_day_if_untimed(times: np.ndarray) -> np.ndarray:
    """Moves each midnight to the next, since a date without a time covers its whole day."""
    return np.where(times == times.astype("datetime64[D]"), times + np.timedelta64(1, "D"), times)


def _parse_spellings(column: Column, origin: str, beside: Sequence[Column]) -> np.ndarray:
    iso_order = r"\3-\2-\1" if _day_comes_first(column, origin, beside) else r"\3-\1-\2"
    text = pandas_text(column.categories)
    for form, iso in {_YEAR_LAST: iso_order, **_TOWARD_ISO}.items():
        text = text.str.replace(form, iso, regex=True)
    times = np.full(len(text), "NaT", _TIME)
    serial = text.str.fullmatch(_EXCEL_SERIAL)
    days = text[serial].str.replace(",", ".").to_numpy(np.float64)
    times[serial] = _EXCEL_EPOCH + np.round(days * 86400).astype("timedelta64[s]")
    for date_format, form in ("ISO8601", _ISO_DATE), ("mixed", _SPELLED_OUT):  # the fast one first
        unread = np.isnat(times) & text.str.contains(form)
        read = pd.to_datetime(text[unread], format=date_format, errors="coerce", utc=True)
        times[unread] = read.tz_localize(None).to_numpy(_TIME)
    problem = "is not a date with a four-digit year. Write it like 2020-03-04 or 2020-03-04 14:30."
    values.refuse(column, origin, np.isnat(times), problem)
    return times


def _day_comes_first(column: Column, origin: str, beside: Sequence[Column]) -> bool:
    text = pandas_text(pa.concat_arrays([each.categories for each in (column, *beside)]))
    text = text[text.str.contains(_YEAR_LAST.replace("(", "(?:"))]
    first, second = (
        text.str.replace(_YEAR_LAST + "(?s:.*)", part, regex=True).to_numpy(np.int64)
        for part in (r"\1", r"\2")
    )
    day_first, month_first = text[first > 12], text[second > 12]
    advice = "Write dates like 2020-03-04."
    if len(day_first) and len(month_first):
        problem = f"has the day first, but {month_first[0]!r} has the month first. {advice}"
        raise values.bad_value(column, origin, day_first[0], problem)
    if not len(day_first) and not len(month_first) and (first != second).any():
        problem = f"could have the day or the month first, and no other date settles it. {advice}"
        raise values.bad_value(column, origin, text[first != second][0], problem)
    return len(day_first) > 0
