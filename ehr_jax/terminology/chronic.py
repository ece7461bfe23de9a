"""Which diagnoses last, by AHRQ's Chronic Condition Indicators for ICD-9-CM and ICD-10-CM."""

import bisect
import csv
import functools

from ehr_jax.terminology import icd

_FILES = {"icd9": "cci2015.csv", "icd10": "CCIR_v2023-1.csv"}
# The indicators pass no judgement on a past illness, a device or a long-term drug, which do last.
_STATES = {
    "icd9": ("V1", "V42", "V43", "V44", "V45", "V46", "V586"),
    "icd10": ("Z79", "Z85", "Z86", "Z87", "Z88", "Z89", "Z9"),
}
_CATEGORY = 3


@functools.lru_cache(maxsize=1 << 16)
def is_lasting(code: str) -> bool:
    """Whether a diagnosis such as `icd10:I10` will still hold at the patient's next visit.

    A category lasts if half of its codes do, and an unlisted code goes by its nearest listed
    relatives. A code of another system is taken to last.

    >>> [is_lasting(code) for code in ("icd10:I10", "icd10:E11", "icd10:E875", "icd9:0389")]
    [True, True, False, False]
    """
    system, _, bare = code.partition(":")
    if system not in _FILES or bare.startswith(_STATES[system]):
        return True
    lines = _lines(system)
    for length in range(len(bare), _CATEGORY - 1, -1):
        start, end = (bisect.bisect(lines, f"'{bare[:length]}{after}") for after in ("", "~"))
        if chronic := [row[2].strip("'") == "1" for row in csv.reader(lines[start:end])]:
            return 2 * sum(chronic) >= len(chronic)
    return False


@functools.cache
def _lines(system: str) -> list[str]:
    """Sorted, so that only the lines of the codes asked for need parsing."""
    return sorted(icd.data_file(_FILES[system]).read_text(encoding="latin-1").splitlines())
