"""Names codes as a cohort does: mapped, cut to length, and rolled up to what a run knows."""

from collections.abc import Container, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool

from ehr_jax.cohort.config import CohortConfig
from ehr_jax.cohort.visits import (
    LOCAL_MEDICATION,
    ORDERS,
    OTHER_MEDICATION,
    Visits,
    Vocabularies,
    code_columns,
)
from ehr_jax.terminology import icd

_SHORTEST_CATEGORY = 3


def matching(codes: Sequence[str], patterns: Sequence[str]) -> Bool[np.ndarray, " codes"]:
    """Which codes fall under patterns such as `icd9:401-405`, `icd10:I10` or `snomed:38341003`.

    Only ICD codes are hierarchical, so other systems match whole codes.
    """
    names = np.asarray(codes, dtype=str)
    found = np.zeros(len(names), bool)
    for pattern in patterns:
        system, _, span = pattern.partition(":")
        system = system.lower()
        if system in ("icd9", "icd10"):
            low, _, high = span.partition("-")
            low, high = (f"{system}:{icd.normalize(end)}" for end in (low, high or low))
            found |= (names >= low) & (names.astype(f"U{len(high)}") <= high)
        else:
            found |= names == f"{system}:{span}"
    return found


def cohort_names(codes: Sequence[str], kind: str, config: CohortConfig) -> list[str | None]:
    """What the cohort calls each of a source's codes; None for a drug of the other kind."""
    if kind in ("medication", OTHER_MEDICATION):
        classes = tuple(prefix.upper() for prefix in config.drug_classes) or ("",)
        return [
            (code if ":" in code else code[: config.atc_length])
            if code.upper().startswith(classes) == (kind == "medication")
            else None
            for code in codes
        ]
    icd10 = [code.removeprefix("icd10:") for code in codes if code.startswith("icd10:")]
    if kind != "diagnosis" or not config.map_to_icd9 or not icd10:
        return list(codes)
    pairs = zip(icd10, icd.to_icd9(icd10), strict=True)
    mapped = {f"icd10:{new}": f"icd9:{old}" for new, old in pairs if old}
    return [mapped.get(code, code) for code in codes]


def known_ancestor(code: str, vocabulary: Container[str | None]) -> str | None:
    """The longest ICD or ATC category in the vocabulary that holds the code, or the code itself."""
    system, _, bare = code.rpartition(":")
    finer_characters = len(bare) - _SHORTEST_CATEGORY if system in ("icd9", "icd10", "") else 0
    ancestors = (code[: len(code) - cut] for cut in range(max(finer_characters, 0) + 1))
    return next((ancestor for ancestor in ancestors if ancestor in vocabulary), None)


class Lexicon(NamedTuple):
    """How a trained run reads other data, which may be coded more finely than its own.

    An unknown code counts as its known ancestor: `icd9:4280` as `icd9:428`.

    Attributes:
        vocabularies: The codes of each kind that the run reads. It reads no other kind.
        kept_apart: The exceptions: codes that the run's own cohort had, and left out.
    """

    vocabularies: Vocabularies
    kept_apart: Vocabularies

    def names(self, codes: Sequence[str], kind: str, config: CohortConfig) -> list[str | None]:
        """What the run calls each of a source's codes. The name may be outside its vocabulary."""
        known, apart = code_columns(self.vocabularies[kind]), self.kept_apart[kind]
        return [
            name if not name or name in apart else known_ancestor(name, known) or name
            for name in cohort_names(codes, kind, config)
        ]


def model_kinds(record: Visits, config: CohortConfig) -> Visits:
    """The record with the drugs once more as other drugs, if the config asks for those."""
    if not config.other_medications:
        return record
    kind = "medication"
    drugs = record.codes[kind], record.channels[kind], record.vocabularies[kind]
    return record.with_kind(OTHER_MEDICATION, *drugs)


def harmonize(record: Visits, config: CohortConfig, lexicon: Lexicon | None) -> Visits:
    """Gives every code the cohort's name for it, with sorted vocabularies."""
    visits, name = model_kinds(record, config), lexicon.names if lexicon else cohort_names
    kinds = [kind for kind in (lexicon or visits).vocabularies if kind != LOCAL_MEDICATION]
    names = {kind: name(visits.vocabularies[kind], kind, config) for kind in kinds}
    return visits.recode(names, {k: tuple(sorted({*filter(None, names[k])})) for k in kinds})


def readable(visits: Visits, config: CohortConfig) -> Visits:
    """The visits without the channels that the config keeps from models."""
    return visits if config.order_counts else visits.without_channel(ORDERS)
