"""What a run remembers of its training patients, to judge and to extend new patients' records."""

from typing import NamedTuple, Self

import numpy as np

from ehr_jax.cohort.visits import Visits

ADULT_AGE = 18


class Profile(NamedTuple):
    """Two figures about some patients.

    Attributes:
        gap_days: The median time from one visit to the next.
        child_share: The share of visits of a known age at which the patient was a child.
    """

    gap_days: float
    child_share: float

    @classmethod
    def of(cls, visits: Visits) -> Self:
        """The profile of these visits. A figure that they do not show is 0."""
        gaps = np.diff(visits.times)[visits.position[1:] > 0] / np.timedelta64(1, "D")
        ages = visits.ages[np.isfinite(visits.ages)]
        return cls(
            float(np.median(gaps)) if len(gaps) else 0.0,
            float(np.mean(ages < ADULT_AGE)) if len(ages) else 0.0,
        )
