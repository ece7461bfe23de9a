"""Patients with random codes, at the size of the papers' MIMIC-III cohort."""

import numpy as np
from scipy import sparse

from ehr_jax.cohort.visits import Visits
from ehr_jax.task import Examples, Task
from ehr_jax.terminology import icd
from ehr_jax.terminology.formulary import data_rows, load_formulary
from ehr_jax.terminology.routes import SYSTEMIC

# SHGT's Table I, and for each kind about as many codes as a MIMIC-III visit has.
PATIENTS, VISITS = 5442, 14_124
KINDS = {"diagnosis": (1956, 14), "procedure": (1399, 4), "medication": (300, 26)}
# SafeDrug's cohort has the same patients, and recommends from fewer drugs.
RECOMMENDED_DRUGS = (112, 12)
_DAYS_APART = 100


def random_examples(task: Task, patients: int = PATIENTS) -> Examples:
    """Codes are drawn with Zipf's long tail. A step's cost depends on sizes, not on patterns."""
    rng, rows = np.random.default_rng(0), patients * VISITS // PATIENTS
    drugs = task.label_kind == "medication"
    kinds = KINDS | ({"medication": RECOMMENDED_DRUGS} if drugs else {})

    def code_sets(rows: int, codes: int, per_row: int) -> sparse.csr_array:
        weights = 1 / np.arange(5, codes + 5)
        drawn = [
            np.sort(rng.choice(codes, per_row, replace=False, p=weights / weights.sum()))
            for _ in range(rows)
        ]
        entries = np.ones(rows * per_row, bool), np.concatenate(drawn)
        return sparse.csr_array((*entries, np.arange(rows + 1) * per_row), shape=(rows, codes))

    visits = Visits(
        patient_ids=np.arange(patients).astype(str),
        lengths=1 + rng.multinomial(rows - patients, np.full(patients, 1 / patients)),
        visit_ids=np.arange(rows).astype(str),
        times=(np.arange(rows) * _DAYS_APART).astype("datetime64[D]").astype("datetime64[s]"),
        codes={kind: code_sets(rows, *sizes) for kind, sizes in kinds.items()},
        channels={kind: {} for kind in kinds},
        vocabularies={kind: _vocabulary(kind, codes) for kind, (codes, _) in kinds.items()},
        ages=rng.uniform(20, 90, rows).astype(np.float32),
        sexes=rng.choice(["F", "M"], rows),
    )
    if drugs:
        targets, asked = visits.codes[task.label_kind], np.arange(rows)
        visits = visits.delay([task.label_kind])
    else:
        targets, asked = code_sets(patients, *kinds[task.label_kind]), visits.last
    counts, ids = np.diff(targets.indptr), visits.visit_ids[asked]
    return Examples(visits, task.label_kind, asked, ids, targets, counts, counts > 0, counts > 0)


def _vocabulary(kind: str, size: int) -> tuple[str, ...]:
    """Real codes, since some models read their trees, molecules or interactions."""
    if kind == "medication":
        formulary = load_formulary()
        drawn = (formulary.ingredients[row["ingredient"]] for row in data_rows("structures.csv"))
        codes = dict.fromkeys([*(drug.codes[SYSTEMIC] for drug in drawn), *formulary.by_code])
        return tuple(sorted([*codes][:size]))
    listed = sorted(icd.titles("icd9", kind))
    return tuple(f"icd9:{listed[place * len(listed) // size]}" for place in range(size))
