"""What a record shows at each visit to prescribe for: the patient's drugs and conditions.

A code holds from its visit until some later visit, so it covers a range of the record's rows.
Looking the examples up in those ranges takes time and memory in proportion to the answer.
"""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Int
from scipy import sparse

from ehr_jax.cohort.visits import LOCAL_MEDICATION, Visits, entry_rows, ranges
from ehr_jax.terminology.atc import class_sites
from ehr_jax.terminology.routes import SYSTEMIC

type Rows = Int[np.ndarray, " rows"]
type Runs = Int[np.ndarray, " runs"]

# Antimicrobials, infusions, heparins, thrombolytics, vasopressors, anaesthetics, antiemetics,
# vaccines, antidotes and contrast, and the antihypertensives that are only ever infused.
_SHORT_COURSES = (
    *("A04", "B01AB", "B01AD", "B05", "C01CA", "C01CE", "J01", "J02", "J05AE30", "J07", "M03A"),
    *("N01", "P01AB", "V03AB", "V08", "C02DD", "C03XA02", "C07AB09", "C07AB14", "C08CA16"),
)
_SHORT_COURSE_DAYS = 30
_PRESCRIPTION_DAYS = 365
_ONE_OFF_DAYS = 3 * 365
# A patient takes one drug from each of these classes, so a newly listed one replaces the old.
_ALTERNATIVES = ("C03D", "C07", "C08D", "C09", "C10AA")


class Facts(NamedTuple):
    """The drugs or conditions that hold for the examples, as parallel arrays.

    Attributes:
        keys: Which drug or condition each fact is, as an index.
        rows: The visit that last recorded it.
        codes: The code that did, as an index into a vocabulary.
    """

    examples: Int[np.ndarray, " facts"]
    keys: Int[np.ndarray, " facts"]
    rows: Int[np.ndarray, " facts"]
    codes: Int[np.ndarray, " facts"]

    def take(self, chosen: Bool[np.ndarray, " facts"] | Int[np.ndarray, " chosen"]) -> Facts:
        """The chosen facts."""
        return Facts(*(column[chosen] for column in self))

    def any(
        self, table: Bool[np.ndarray, "keys labels"], examples: int
    ) -> Bool[np.ndarray, "examples labels"]:
        """For each example, the labels that the table marks for any of its facts."""
        found = np.zeros((examples, table.shape[1]), bool)
        bearing = self.take(table.any(axis=1)[self.keys])
        facts, labels = np.nonzero(table[bearing.keys])
        found[bearing.examples[facts], labels] = True
        return found


class History:
    """A record as it stands at each of `rows`. Nothing from a later visit shows."""

    def __init__(self, record: Visits, rows: Int[np.ndarray, " examples"]) -> None:
        self.record, self.rows = record, rows
        self._order = np.argsort(rows, kind="stable")
        self._sorted_rows = rows[self._order]
        self._ends = np.repeat(record.last + 1, record.lengths)
        # Patients lie so far apart on this clock that no duration reaches the next one.
        days = record.times.astype("datetime64[D]").astype(np.int64)
        self._clock = (record.patient.astype(np.int64) << 32) + days

    def drugs(self, labels: Sequence[str] | None) -> tuple[Facts, tuple[str, ...]]:
        """The drugs that the patient takes, and their vocabulary: systemic drugs, then local.

        Given `labels`, the row's own drugs count too, except those that fall under a label.
        """
        kinds = [kind for kind in ("medication", LOCAL_MEDICATION) if kind in self.record.codes]
        vocabulary, rows, codes = self._entries(kinds)
        traits = _by_code(codes, lambda i: _drug_traits(vocabulary[i]), 3)
        short, acts_locally, group = traits.T
        local = codes >= len(self.record.vocabularies["medication"])

        # A visit with only creams or short courses is no list of what the patient takes.
        lists = self._next(rows[~local & (short == 0)], rows)
        # Each group of alternatives gets a copy of the rows to itself, so one search serves all.
        offsets = group * (~local & (short == 0)) * len(self.record)
        replaced = self._next(offsets + rows, offsets + rows) - offsets
        replaced[offsets == 0] = len(self.record)
        lingers = np.minimum(self._expiry(rows, _PRESCRIPTION_DAYS), replaced + 1)
        stops = np.maximum(lists + 1, lingers)
        again = self._repeats(rows, codes)
        listed_once = ~np.r_[False, again[:-1]][: len(rows)]
        stops = np.where(listed_once, np.minimum(stops, self._expiry(rows, _ONE_OFF_DAYS)), stops)
        stops = np.where(short, self._expiry(rows, _SHORT_COURSE_DAYS), stops)

        starts = rows + 1
        if labels is not None:
            is_answer = _by_code(codes, lambda i: [falls_under(vocabulary[i], labels)], 1)[:, 0]
            starts = rows + (is_answer & ~local)
        stops = np.where(again, np.minimum(stops, np.roll(starts, -1)), stops)
        # A systemic drug's code on a cream must not bring in that drug's rules.
        stops = np.where(local & (acts_locally == 0), starts, stops)
        return self._facts(codes, rows, codes, starts, stops), vocabulary

    def conditions(
        self,
        shown_by: Callable[[str, str], Sequence[int]],
        days: Int[np.ndarray, " conditions"],
        endings: Sequence[tuple[int, int]],
    ) -> tuple[Facts, tuple[str, ...]]:
        """The conditions whose latest code is recent enough and not ended, and a vocabulary.

        Args:
            shown_by: The conditions that a code of some kind shows.
            days: How long each condition holds.
            endings: Pairs of a condition and another that ends it.
        """
        kinds = ("diagnosis", "procedure")
        vocabulary, rows, codes = self._entries(kinds)
        diagnoses = len(self.record.vocabularies["diagnosis"])
        used, starts, counts = _runs(codes)
        shown = [shown_by(kinds[code >= diagnoses], vocabulary[code]) for code in used.tolist()]
        runs = np.repeat(np.arange(len(used)), np.array([len(each) for each in shown], int))
        entries = ranges(starts[runs], counts[runs])
        keys = np.repeat(np.array([*each for each in shown], int), counts[runs])
        order = np.lexsort((rows[entries], keys))
        keys, rows, codes = keys[order], rows[entries[order]], codes[entries[order]]

        stops = self._expiry(rows, days[keys])
        stops = np.where(self._repeats(rows, keys), np.minimum(stops, np.roll(rows, -1)), stops)
        present = {*np.flatnonzero(np.bincount(keys)).tolist()}
        for condition, ending in endings:
            if condition in present and ending in present:
                own = keys == condition
                stops[own] = np.minimum(stops[own], self._next(rows[keys == ending], rows[own] - 1))
        return self._facts(keys, rows, codes, rows, stops), vocabulary

    def _entries(self, kinds: Sequence[str]) -> tuple[tuple[str, ...], Rows, Rows]:
        """The kinds' joined vocabulary, and each entry's row and code, by code and then row."""
        vocabulary: tuple[str, ...] = ()
        rows, codes = [], []
        for kind in kinds:
            rows.append(entry_rows(self.record.codes[kind]))
            codes.append(self.record.codes[kind].indices.astype(np.int64) + len(vocabulary))
            vocabulary += self.record.vocabularies[kind]
        size = max(len(self.record), 1)
        by_code, by_row = np.divmod(np.sort(np.concat(codes) * size + np.concat(rows)), size)
        return vocabulary, by_row, by_code

    def _expiry(self, rows: Rows, days: int | Int[np.ndarray, " rows"]) -> Rows:
        """The patient's first row that is more than so many days later, or else their end."""
        return np.searchsorted(self._clock, self._clock[rows] + days, "right")

    def _next(self, marked: Int[np.ndarray, " marked"], rows: Rows) -> Rows:
        """The first marked row after each row, which may be another patient's or beyond all."""
        marked = np.r_[np.sort(marked), np.iinfo(np.int64).max // 2]
        return marked[np.searchsorted(marked, rows, "right")]

    def _repeats(self, rows: Rows, keys: Int[np.ndarray, " rows"]) -> Bool[np.ndarray, " rows"]:
        """Whether the entry after each has the same key and patient."""
        again = np.zeros(len(rows), bool)
        again[:-1] = (keys[1:] == keys[:-1]) & (rows[1:] < self._ends[rows[:-1]])
        return again

    def _facts(self, keys: Rows, rows: Rows, codes: Rows, starts: Rows, stops: Rows) -> Facts:
        """A fact for each entry and each example of its patient in `starts <= row < stops`."""
        first = np.searchsorted(self._sorted_rows, starts)
        counts = np.searchsorted(self._sorted_rows, np.minimum(stops, self._ends[rows])) - first
        counts = np.maximum(counts, 0)
        examples = self._order[ranges(first, counts)]
        return Facts(examples, *(np.repeat(column, counts) for column in (keys, rows, codes)))


def current_drugs(
    record: Visits, rows: Int[np.ndarray, " examples"], labels: Sequence[str] | None = None
) -> sparse.csr_array:
    """What each patient takes on coming to a visit, as examples × the medication vocabulary.

    These are the drugs of the latest earlier visit that lists any, and the long-term drugs of the
    past year that no later drug replaced. A short course lasts 30 days, and a drug that was listed
    only once lasts three years at most. Given `labels`, the row's own drugs count too, except those
    that fall under a label, which are the answer.
    """
    facts, _ = History(record, rows).drugs(labels)
    shape = len(rows), len(record.vocabularies["medication"])
    facts = facts.take(facts.keys < shape[1])
    return sparse.csr_array((np.ones(len(facts.keys), bool), (facts.examples, facts.keys)), shape)


def is_short_course(drug: str) -> bool:
    """Whether a drug is given for days, as an antibiotic or an infusion is, and not for good."""
    return drug.startswith(_SHORT_COURSES)


def falls_under(drug: str, codes: Sequence[str]) -> bool:
    """Whether a drug is in one of these ATC classes, or is itself a class that holds one."""
    if ":" in drug:
        return drug in codes
    return drug.startswith(tuple(codes)) or any(code.startswith(drug) for code in codes)


@functools.lru_cache(maxsize=1 << 16)
def _drug_traits(code: str) -> tuple[int, int, int]:
    """Whether it is a short course, whether it acts locally, and its group of alternatives."""
    if ":" in code:
        return False, False, 0
    group = next((i for i, each in enumerate(_ALTERNATIVES, 1) if code.startswith(each)), 0)
    return is_short_course(code), SYSTEMIC not in class_sites(code), group


def _runs(codes: Rows) -> tuple[Runs, Runs, Runs]:
    """The distinct values of a sorted array, with where each starts and how many it has."""
    starts = np.flatnonzero(np.diff(codes, prepend=-1))
    return codes[starts], starts, np.diff(starts, append=len(codes))


def _by_code(
    codes: Rows, describe: Callable[[int], Sequence[int]], width: int
) -> Int[np.ndarray, "rows width"]:
    """Describes each of some sorted codes, with one call for each distinct one."""
    used, _, counts = _runs(codes)
    table = np.array([describe(code) for code in used.tolist()], int).reshape(-1, width)
    return np.repeat(table, counts, axis=0)
