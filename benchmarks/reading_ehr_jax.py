"""Our side of `benchmarks.reading`: raw files, or the cache, to the medication cohort."""

import sys
import time

from csrec_jax.task import MedicationTask
from ehr_jax.cohort.cache import load_cohort
from ehr_jax.readers.records import Source


def main(hospital: str) -> None:
    start = time.perf_counter()
    cohort = load_cohort(Source("mimic4", hospital), MedicationTask.cohort_config("mimic4"))
    print(f"{time.perf_counter() - start} {len(cohort.visits):,} visits")


if __name__ == "__main__":
    main(*sys.argv[1:])
