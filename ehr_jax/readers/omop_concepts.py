"""Works out which code or drug an OMOP row stands for, with or without the vocabulary."""

import re
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from ehr_jax import tabular
from ehr_jax.readers import codes, joins, values
from ehr_jax.readers.collector import Order
from ehr_jax.readers.files import TableFiles, named
from ehr_jax.tabular.columns import Column, Rows
from ehr_jax.terminology import icd

# OHDSI's MIMIC conversion keeps bedside charting, which is not coded, in vocabularies so named.
_MIMIC_VOCABULARY = "mimiciv_"
_ICD_KINDS = {
    **dict.fromkeys(["ICD9CM", "ICD10CM", "ICD10"], "diagnosis"),
    **dict.fromkeys(["ICD9Proc", "ICD10PCS"], "procedure"),
}
# Read codes are padded with dots: `G20..` is hypertension, where ICD-10's G20 is Parkinson's.
_ICD_DOTS = re.compile(r"[^.]+|(E\d{3}|\w{1,3})\.\w*")
_CODE_COLUMNS = ("concept_id", "vocabulary_id", "concept_code")
_NO_CONCEPT = (None, "0")
CHARTED = "charted"


class Concept(NamedTuple):
    """A row of OMOP's concept table. An unknown concept has no vocabulary and no code."""

    vocabulary: str = ""
    code: str | None = None
    name: str | None = None


class CodedRow(NamedTuple):
    """The kind and code of a row. `system` is None if it could be ICD-9 or ICD-10."""

    kind: str
    system: str | None = None
    code: str | None = None


class OmopVocabulary:
    """The part of OMOP's concept tables that a reader needs, by concept id.

    The tables may hold millions of concepts. This keeps those in `used`, and all ICD codes.
    """

    def __init__(self, tables: Sequence[TableFiles], used: Collection[str]) -> None:
        self._concepts: dict[str | None, Concept] = {}
        columns = named(*_CODE_COLUMNS, "concept_name")
        wanted, icd_parts = list(used), []
        for table in tables:
            # Athena's files are tab-separated and unquoted, yet some names open with a quote.
            for rows in table.stream(columns, columns, bare_tabs=True):
                rows["concept_id"] = values.ids(rows["concept_id"], table.origin)
                is_icd = ~rows["vocabulary_id"].with_categories(list(_ICD_KINDS)).missing
                icd_parts.append(
                    Rows({name: rows[name][is_icd].without_unused() for name in _CODE_COLUMNS})
                )
                rows = rows.select(~rows["concept_id"].with_categories(wanted).missing)
                for id_, vocabulary, code, name in values.combinations(*rows.values())[1]:
                    if id_ not in _NO_CONCEPT and vocabulary and code:
                        self._concepts[id_] = Concept(vocabulary, code, name)
        self._icd = tabular.concat(icd_parts or [Rows(concept_id=Column.of("concept_id", []))])

    @property
    def has_icd(self) -> bool:
        """Whether the concept tables list any ICD code."""
        return self._icd.size > 0

    def icd_codes(self, concept_ids: Column) -> tuple[np.ndarray, Rows]:
        """Marks the concepts that are ICD codes, and gives `CodedRow`'s fields for those."""
        found = joins.look_up(concept_ids, self._icd, "The concept table")
        is_icd = ~found["concept_code"].missing
        system, code = found["vocabulary_id"][is_icd], found["concept_code"][is_icd]
        kind = system.recode(_ICD_KINDS.get)
        return is_icd, Rows(kind=kind, system=system, code=code.without_unused())

    def __getitem__(self, concept_id: str | None) -> Concept:
        return self._concepts.get(concept_id, Concept())

    def coded(
        self, kind: str, value: str | None, source_id: str | None, standard_id: str | None
    ) -> CodedRow:
        """The code of a condition or procedure: as first recorded, or else its standard concept.

        `kind` is that of the row's table, which an ICD source concept overrides.
        """
        source, standard = self[source_id], self[standard_id]
        if source.vocabulary in _ICD_KINDS:
            system = codes.system_name(source.vocabulary)
            return CodedRow(_ICD_KINDS[source.vocabulary], system, source.code)
        if source.vocabulary.startswith(_MIMIC_VOCABULARY):
            return CodedRow(CHARTED)
        if source.code:
            return CodedRow(kind, source.vocabulary, source.code)
        if value and value != standard.code and _ICD_DOTS.fullmatch(value):
            possible = icd.possible_systems(icd.normalize(value), kind)
            if possible:
                return CodedRow(kind, possible[0] if len(possible) == 1 else None, value)
        if standard.code:
            return CodedRow(kind, standard.vocabulary, standard.code)
        if standard_id not in _NO_CONCEPT:
            return CodedRow(kind, "omop", standard_id)
        return CodedRow(kind, "source", value)

    def order(
        self,
        value: str | None,
        source_id: str | None,
        standard_id: str | None,
        route: str | None,
        route_id: str | None,
    ) -> Order:
        """The drug order that a row of `drug_exposure` describes."""
        source, standard = self[source_id], self[standard_id]
        coded_as = {concept.vocabulary: concept.code for concept in (source, standard)}
        ndc = coded_as.get("NDC", value if value and codes.NDC.fullmatch(value) else None)
        return Order(
            name=standard.name or source.name or (None if ndc else value),
            ndc=ndc,
            rxcui=coded_as.get("RxNorm"),
            atc=coded_as.get("ATC"),
            route=self[route_id].name or route,
        )
