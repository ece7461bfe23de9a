"""Who comes to the hospital, and when."""

import dataclasses

import numpy as np

FIRST_YEAR, LAST_YEAR = 2008, 2022
MINUTES_PER_DAY = 24 * 60
DAYS_PER_YEAR = 365.2425

# As in MIMIC-IV 3.1: 2.45 admissions a patient, and a few patients with over 200.
_MEAN_READMISSIONS = 1.46
_READMISSION_SPREAD = 1.5
_HIGHEST_READMISSION_RATE = 225
_ICD10_ADOPTED = np.datetime64("2015-10-01")


@dataclasses.dataclass(frozen=True)
class Stays:
    """Some patients' admissions, by patient and then by time. Arrays have one value per stay."""

    patient: np.ndarray  # counted from 0 within these stays
    is_first: np.ndarray
    subject_id: np.ndarray
    hadm_id: np.ndarray
    male: np.ndarray
    age: np.ndarray
    admitted: np.ndarray  # datetime64[s], shifted
    days: np.ndarray
    years_since_previous: np.ndarray
    years_shifted: np.ndarray
    uses_icd10: np.ndarray

    def __len__(self) -> int:
        return len(self.patient)

    @property
    def discharged(self) -> np.ndarray:
        """The time at which each stay ends."""
        return self.admitted + duration(self.days)

    def since_first(self, values: np.ndarray) -> np.ndarray:
        """The running sum of `values` within each patient."""
        return _running_sum(values, self.patient, self.is_first)


def duration(days: np.ndarray) -> np.ndarray:
    """Days as whole minutes, the resolution of MIMIC's times."""
    return (days * MINUTES_PER_DAY).astype(np.int64) * np.timedelta64(60, "s")


def draw_stay_counts(rng: np.random.Generator, patients: int) -> np.ndarray:
    """Draws each patient's number of admissions, which has a long tail."""
    log_median = np.log(_MEAN_READMISSIONS) - _READMISSION_SPREAD**2 / 2
    rate = rng.lognormal(log_median, _READMISSION_SPREAD, patients)
    return 1 + rng.poisson(np.minimum(rate, _HIGHEST_READMISSION_RATE))


def draw_stays(
    rng: np.random.Generator, stay_counts: np.ndarray, subject_ids: np.ndarray, hadm_ids: np.ndarray
) -> Stays:
    """Draws each patient's sex and age, and the time and length of each admission."""
    patients = len(stay_counts)
    patient = np.repeat(np.arange(patients), stay_counts)
    is_first = np.diff(patient, prepend=-1) > 0
    days = 0.2 + rng.lognormal(1.1, 0.8, len(patient))

    # Frequent patients return sooner, so that their histories fit the hospital's fifteen years.
    mean_days_at_home = np.minimum(300, 2500 / stay_counts)[patient]
    days_at_home = 1 + rng.exponential(mean_days_at_home)
    days_since_previous = np.where(is_first, 0, np.roll(days, 1) + days_at_home)
    days_since_first = _running_sum(days_since_previous, patient, is_first)
    history_days = np.bincount(patient, days_since_previous)
    days_to_spare = np.maximum((LAST_YEAR + 1 - FIRST_YEAR) * 365 - history_days, 0)
    day = rng.uniform(0, days_to_spare)[patient] + days_since_first
    really_admitted = np.datetime64(str(FIRST_YEAR), "s") + duration(day)

    years_shifted = rng.integers(102, 190, patients)[patient]
    return Stays(
        patient=patient,
        is_first=is_first,
        subject_id=subject_ids[patient],
        hadm_id=hadm_ids,
        male=(rng.random(patients) < 0.48)[patient],
        age=18 + 73 * rng.beta(1.9, 1.5, patients)[patient] + days_since_first / DAYS_PER_YEAR,
        admitted=really_admitted + duration(np.ceil(years_shifted * DAYS_PER_YEAR)),
        days=days,
        years_since_previous=days_since_previous / DAYS_PER_YEAR,
        years_shifted=years_shifted,
        uses_icd10=really_admitted >= _ICD10_ADOPTED,
    )


def _running_sum(values: np.ndarray, patient: np.ndarray, is_first: np.ndarray) -> np.ndarray:
    total = np.cumsum(values)
    return total - (total - values)[is_first][patient]
