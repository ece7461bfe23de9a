"""The last step of every reader: standardizes codes, maps drugs and builds the event table."""

from collections import Counter
from typing import NamedTuple

import numpy as np
import pandas as pd

from ehr_jax.errors import UserError
from ehr_jax.readers import codes, values
from ehr_jax.readers.event_counts import NO_RANK, EventCounts
from ehr_jax.readers.records import KINDS, UNCODED_VISITS, Coverage, Records
from ehr_jax.readers.visits import LEFT_OUT, VisitIndex
from ehr_jax.tabular.columns import Column, Rows
from ehr_jax.terminology.drugs import DrugMapper
from ehr_jax.terminology.orders import is_supply
from ehr_jax.terminology.routes import SYSTEMIC

MAX_CODES_PER_VISIT = 2000
MAX_SYSTEMS = 200
MAX_RANK = NO_RANK - 1
_UNMAPPED_DRUGS_KEPT = 50


class Order(NamedTuple):
    """A drug order, as its source gives it.

    `code` and `system` hold a code that is to be kept as it is, and not mapped to ATC.
    """

    name: str | None = None
    ndc: str | None = None
    rxcui: str | None = None
    atc: str | None = None
    route: str | None = None
    code: str | None = None
    system: str | None = None

    @property
    def text(self) -> str:
        """What reports call the order when it cannot be mapped."""
        return self.name or self.ndc or self.rxcui or self.atc or "(blank)"


class _Concept(NamedTuple):
    kind: str
    system: str
    code: str
    route: str | None


class Collector:
    """Gathers a source's rows, chunk by chunk, into `Records`.

    In each method, `numbers` holds each row's visit number, from `VisitIndex.locate`, and `origin`
    names the file in messages. `counts` says how many source rows each row stands for, if not one.
    """

    def __init__(self, visits: VisitIndex, mapper: DrugMapper) -> None:
        visits.check_lengths()
        self._visits = visits
        self._mapper = mapper
        self._concepts: dict[_Concept, int] = {}
        self._orders: dict[Order, list[int]] = {}
        self._events: dict[str, list[EventCounts]] = {kind: [] for kind in KINDS}
        self._medication_rows = 0
        self._mapped_rows = 0
        self._unmapped: Counter[Order] = Counter()
        # The unmapped orders that may be systemic drugs, numbered, and the visits that have them.
        self._unknown_drugs: dict[Order, int] = {}
        self._unknown_drug_events: list[EventCounts] = []

    def add_codes(
        self,
        kind: str,
        numbers: np.ndarray,
        code: Column,
        system: Column,
        origin: str,
        ranks: np.ndarray | None = None,
        counts: np.ndarray | None = None,
    ) -> None:
        """Adds diagnoses or procedures. A missing system is inferred from the code."""
        numbers = self._visits.leave_out(numbers, code.missing, "rows without a code")
        system = system.recode(codes.system_name)
        if kind == "diagnosis":
            reason = "ICD diagnoses that are a word, such as UNKNOWN"
            numbers = self._visits.leave_out(numbers, codes.placeholders(code, system), reason)
        kept = numbers != LEFT_OUT
        which, distinct = values.combinations(code[kept], system[kept])
        concepts = np.empty(len(distinct), np.int32)
        for index, (spelling, stated) in enumerate(distinct):
            try:
                standard = codes.standardize(spelling, stated, kind)
            except codes.BadCode as problem:
                raise values.bad_value(code, origin, spelling, str(problem)) from None
            concepts[index] = self._number(_Concept(kind, *standard, None))
        rank = np.full(len(which), NO_RANK) if ranks is None else np.fmin(ranks[kept], NO_RANK)
        rows = _weights(counts, len(kept))[kept]
        events = EventCounts(numbers[kept], concepts[which], rows, rank.astype(np.int16))
        self._events[kind].append(events.collapsed())

    def add_drugs(
        self,
        numbers: np.ndarray,
        orders: Rows,
        origin: str,
        counts: np.ndarray | None = None,
    ) -> None:
        """Adds drug orders, whose columns are any of `Order`'s fields."""
        rows = _weights(counts, len(numbers))
        self._medication_rows += int(rows.sum())
        kept = numbers != LEFT_OUT
        numbers, rows = numbers[kept], rows[kept]
        which, fields = values.combinations(*(orders[name][kept] for name in Order._fields))
        distinct = list(map(Order._make, fields))
        ingredients = []
        totals = np.bincount(which, rows).astype(np.int64).tolist()
        for order, total in zip(distinct, totals, strict=True):
            if order not in self._orders:
                self._orders[order] = self._map(order, origin)
            ingredients.append(self._orders[order])
            if self._orders[order]:
                self._mapped_rows += total
            else:
                self._unmapped[order] += total

        unknown = np.array([self._unknown_drugs.get(order, -1) for order in distinct], np.int32)
        found = np.flatnonzero((unknown >= 0)[which])
        events = EventCounts.unranked(numbers[found], unknown[which[found]], rows[found])
        self._unknown_drug_events.append(events.collapsed())

        sizes = np.array([len(concepts) for concepts in ingredients], np.int32)
        flat = np.array([concept for concepts in ingredients for concept in concepts], np.int32)
        starts = np.cumsum(sizes) - sizes
        remaining = np.arange(len(which))
        for place in range(sizes.max(initial=0)):  # first ingredients, then second ones...
            remaining = remaining[sizes[which[remaining]] > place]
            concepts = flat[starts[which[remaining]] + place]
            events = EventCounts.unranked(numbers[remaining], concepts, rows[remaining])
            self._events["medication"].append(events.collapsed())

    def finish(self) -> Records:
        """Checks the limits and returns the records. Nothing can be added afterwards."""
        self._require_readable_drugs()
        concepts = sorted(self._concepts, key=lambda concept: (*concept[:3], concept.route or ""))
        if (systems := len({concept.system for concept in concepts})) > MAX_SYSTEMS:
            raise UserError(
                f"{self._visits.origin}: the codes are of {systems:,} systems, over the limit of "
                f"{MAX_SYSTEMS}. Does the system column hold something else?"
            )
        places = np.empty(len(concepts), np.int32)
        places[[self._concepts[concept] for concept in concepts]] = np.arange(len(concepts))
        by_kind = []
        for kind in KINDS:
            events = EventCounts.join(self._events.pop(kind))
            events = events._replace(concept=places[events.concept])
            by_kind.append(events.collapsed())
        events = EventCounts.join(by_kind)
        del by_kind
        sizes = np.bincount(events.visit, minlength=len(self._visits))
        empty = (sizes == 0) & ~self._visits.excluded
        uncoded = None
        if empty.any():
            uncoded = self._visits.to_frame(np.flatnonzero(empty), "age", "sex")
        self._check_visit_sizes(sizes)
        self._visits.exclude(empty, UNCODED_VISITS)
        table = self._event_table(events, concepts)
        return Records(table, self._coverage(), uncoded, self._unmapped_table())

    def _number(self, concept: _Concept) -> int:
        return self._concepts.setdefault(concept, len(self._concepts))

    def _map(self, order: Order, origin: str) -> list[int]:
        try:
            drug = self._mapper.map(
                name=order.name, ndc=order.ndc, rxcui=order.rxcui, atc=order.atc, route=order.route
            )
        except UserError as error:
            raise UserError(f"{origin}: {error}") from None
        if order.code and order.system:
            return [self._number(_Concept("medication", order.system, order.code, drug.site))]
        if not drug.codes and drug.site == SYSTEMIC and not is_supply(order.text):
            self._unknown_drugs[order] = len(self._unknown_drugs)
        distinct = dict.fromkeys(drug.codes)
        return [self._number(_Concept("medication", "atc", code, drug.site)) for code in distinct]

    def _require_readable_drugs(self) -> None:
        """Refuses a source that would lose most of its drugs for want of a user's table."""
        for system, title in (("ndc", "NDC"), ("rxcui", "RxCUI")):
            bare = {
                order: rows
                for order, rows in self._unmapped.items()
                if getattr(order, system) and not order.name
            }
            rows, tried = sum(bare.values()), self._mapped_rows + self._unmapped.total()
            if system not in self._mapper.code_systems and 2 * rows > tried:
                example = getattr(next(iter(bare)), system)
                raise UserError(
                    f"{rows:,} of {tried:,} drug orders are bare {title}s, such as {example!r}, "
                    f"with no name. Pass --drug_map=FILE, a table with the columns {system} "
                    "and atc."
                )

    def _check_visit_sizes(self, sizes: np.ndarray) -> None:
        if sizes.max() > MAX_CODES_PER_VISIT:
            visit = self._visits.ids.at(sizes.argmax())
            raise UserError(
                f"{self._visits.origin}: visit {visit!r} has {sizes.max():,} different codes, over "
                f"the limit of {MAX_CODES_PER_VISIT:,}. Is that id a placeholder?"
            )

    def _event_table(self, events: EventCounts, concepts: list[_Concept]) -> pd.DataFrame:
        described = self._visits.event_columns(events.visit)
        columns = {name: described.pop(name) for name in ("patient_id", "visit_id", "time")}
        for name in ("kind", "code", "system", "route"):
            column = Column.of(name, [getattr(concept, name) for concept in concepts])
            column = column.with_categories(KINDS if name == "kind" else sorted(column.texts))
            columns[name] = column[events.concept].to_pandas()
        columns["count"] = events.rows
        unranked = events.rank == NO_RANK
        if not unranked.all():
            columns["rank"] = pd.arrays.IntegerArray(events.rank, unranked)
        return pd.DataFrame(columns | described, copy=False)

    def _unmapped_table(self) -> pd.DataFrame | None:
        if not self._unknown_drugs:
            return None
        # Orders that differ only in a route or an NDC have one text, and so one row.
        texts = Column.of("order", [order.text for order in self._unknown_drugs])
        texts = texts.without_unused(sort=True)
        events = EventCounts.join(self._unknown_drug_events)
        events = events._replace(concept=texts.codes.astype(np.int32)[events.concept]).collapsed()
        orders = Column("order", events.concept, texts.categories)
        return self._visits.to_frame(events.visit).assign(order=orders.to_pandas())

    def _coverage(self) -> Coverage:
        unmapped: Counter[str] = Counter()
        for order, rows in self._unmapped.items():
            unmapped[order.text] += rows
        commonest = sorted(unmapped.items(), key=lambda item: (-item[1], item[0]))
        return Coverage(
            patients=len(self._visits.patients.categories),
            visits=len(self._visits),
            medication_rows=self._medication_rows,
            mapped_medication_rows=self._mapped_rows,
            unmapped_medication_rows=unmapped.total(),
            unmapped_drugs=dict(commonest[:_UNMAPPED_DRUGS_KEPT]),
            skipped=dict(+self._visits.skipped),
        )


def _weights(counts: np.ndarray | None, rows: int) -> np.ndarray:
    return np.ones(rows, np.int32) if counts is None else counts.astype(np.int32)
