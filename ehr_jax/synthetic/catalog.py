"""What can happen in the hospital: its own tables, and real code lists for the long tail.

The tables beside this file are model-written and their rates are invented. A row's `rate` is its
chance at a visit of a woman of 60 with nothing else, and `odds` multiplies its odds for each
earlier row present, for `male`, for `fertile` (a woman under 45), and for each decade of `age`.
`NAME:only` is a precondition.
"""

import dataclasses
import functools
from importlib import resources

import numpy as np
import pandas as pd

from ehr_jax.terminology import icd

# Rare codes must not imitate hypertension, or contradict a patient's sex or age.
_NOT_RARE_ICD9 = r"40[1-5]"
_NOT_RARE_ICD10 = r"I1|O|P|Z3|N[4-9]|C[56]|D2[4-9]|Q5"
_RARE_PROCEDURES = 3000


@dataclasses.dataclass(frozen=True)
class Catalog:
    """The diseases, procedures and drugs that can occur. They do not depend on the seed.

    `diagnosis_codes` and `procedure_codes` have the columns `icd9` and `icd10`. They begin with the
    rows of `conditions` and of `procedures`, and go on with rare codes, commonest first.
    """

    conditions: pd.DataFrame
    procedures: pd.DataFrame
    therapies: pd.DataFrame
    products: pd.DataFrame
    diagnosis_codes: pd.DataFrame
    procedure_codes: pd.DataFrame


@functools.cache
def load_catalog() -> Catalog:
    """Reads the catalog, on first use."""
    conditions, procedures = _own_table("conditions"), _own_table("procedures")
    return Catalog(
        conditions=conditions,
        procedures=procedures,
        therapies=_own_table("therapies"),
        products=_own_table("products"),
        diagnosis_codes=_with_rare_codes(conditions, _rare_diagnoses()),
        procedure_codes=_with_rare_codes(procedures, _rare_procedures()),
    )


def _own_table(name: str) -> pd.DataFrame:
    text_columns = dict.fromkeys(["icd9", "icd10", "dose"], str)
    with (resources.files("ehr_jax.synthetic") / f"{name}.csv").open("rb") as file:
        return pd.read_csv(file, dtype=text_columns, keep_default_na=False)


def _rare_diagnoses() -> pd.DataFrame:
    """Equivalent codes, so that a patient keeps a disease when the hospital adopts ICD-10."""
    with icd.data_file("icd9toicd10cmgem.csv").open("rb") as file:
        pairs = pd.read_csv(file, dtype=str).rename(columns={"icd9cm": "icd9", "icd10cm": "icd10"})
    current = pairs.icd10.isin(icd.titles("icd10", "diagnosis").keys())
    unsuited = pairs.icd9.str.match(_NOT_RARE_ICD9) | pairs.icd10.str.match(_NOT_RARE_ICD10)
    return pairs[current & ~unsuited]


def _rare_procedures() -> pd.DataFrame:
    """Unrelated pairs: a rare procedure never recurs, so it needs no equivalent."""
    rng = np.random.default_rng(0)
    return pd.DataFrame(
        {
            system: rng.choice([*icd.titles(system, "procedure")], _RARE_PROCEDURES, replace=False)
            for system in ("icd9", "icd10")
        }
    )


def _with_rare_codes(common: pd.DataFrame, rare: pd.DataFrame) -> pd.DataFrame:
    codes = pd.concat([common, rare.sample(frac=1, random_state=0)])[["icd9", "icd10"]]
    return codes.drop_duplicates("icd9").drop_duplicates("icd10").reset_index(drop=True)
