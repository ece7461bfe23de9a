"""The public-use files of the Medical Expenditure Panel Survey (MEPS), and their terms of use."""

from typing import NamedTuple


class YearFiles(NamedTuple):
    """AHRQ's names for the three files of one survey year."""

    persons: str
    conditions: str
    fills: str


FILES = {
    2017: YearFiles("h201", "h199", "h197a"),
    2018: YearFiles("h209", "h207", "h206a"),
    2019: YearFiles("h216", "h214", "h213a"),
    2020: YearFiles("h224", "h222", "h220a"),
    2021: YearFiles("h233", "h231", "h229a"),
    2022: YearFiles("h243", "h241", "h239a"),
    2023: YearFiles("h251", "h249", "h248a"),
}
TERMS = (
    "MEPS is published by the Agency for Healthcare Research and Quality (AHRQ). By using it you "
    "accept AHRQ's data use agreement: use it for statistical reporting and analysis only, never "
    "try to identify a person or establishment, and never link it to identifiable records. "
    "Cite AHRQ and the Medical Expenditure Panel Survey as the source."
)
