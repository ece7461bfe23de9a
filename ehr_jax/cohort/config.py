"""The settings that decide a cohort."""

import dataclasses

from ehr_jax.settings import require, require_at_least


@dataclasses.dataclass(frozen=True)
class CohortConfig:
    """Which patients, visits and codes a run uses. A limit of 0 means none.

    Each task gives presets, which docs/protocol.md explains.

    Attributes:
        split: Shares of training, validation and test patients.
        split_seed: Decides the split, unless the source supplies one.
        all_kinds: Keep only visits with a diagnosis, a procedure and a drug.
        after_year: Keep only visits in later years.
        condition: Keep only patients with one of these diagnoses, such as `icd9:401-405`.
        condition_lookahead: Also score the visits before the condition was first coded.
        same_visit_codes: A drug recommendation sees its own visit's diagnoses and procedures.
        min_visits: Keep only patients with this many visits left.
        max_patients: Sample this many of the remaining patients.
        map_to_icd9: Map ICD-10 diagnoses to ICD-9. A code with no mapping keeps its own.
        max_diagnoses: The vocabulary holds this many of the commonest in training.
        max_procedures: Likewise.
        max_medications: Likewise.
        diagnoses_only: Give the model no procedures and no drugs.
        drug_classes: ATC prefixes of the drugs to keep. Empty keeps all.
        systemic_only: Leave out eye drops, creams and other local routes.
        atc_length: Characters kept of an ATC code.
        min_prescriptions: What a drug needs in a source of four million drug rows or more.
        empty_targets: A visit with no drug among the labels is trained on too.
        other_medications: Drugs outside `drug_classes` are inputs, as a kind of their own.
        max_other_medications: The vocabulary holds this many of the commonest of them.
        order_counts: Models may read how many orders each drug had at a visit.
    """

    split: tuple[int, ...] = (7, 1, 2)
    split_seed: int = 0
    all_kinds: bool = False
    after_year: int = 0
    condition: tuple[str, ...] = ()
    condition_lookahead: bool = True
    same_visit_codes: bool = True
    min_visits: int = 2
    max_patients: int = 0
    map_to_icd9: bool = True
    max_diagnoses: int = 2000
    max_procedures: int = 2000
    max_medications: int = 0
    diagnoses_only: bool = False
    drug_classes: tuple[str, ...] = ()
    systemic_only: bool = False
    atc_length: int = 7
    min_prescriptions: int = 0
    empty_targets: bool = False
    other_medications: bool = False
    max_other_medications: int = 300
    order_counts: bool = False

    def __post_init__(self) -> None:
        shares = len(self.split) == 3 and min(self.split) > 0
        require(self, "split", shares, "three positive shares, such as 7,1,2")
        require(self, "atc_length", self.atc_length in (4, 5, 7), "4, 5 or 7")
        qualified = all(":" in code for code in self.condition)
        require(self, "condition", qualified, "like icd9:401-405,icd10:I10")
        require_at_least(self, 1, "min_visits")
        require_at_least(self, 0, "after_year", "max_patients", "min_prescriptions")
        require_at_least(self, 0, "max_diagnoses", "max_procedures", "max_medications")
        require_at_least(self, 0, "max_other_medications")
