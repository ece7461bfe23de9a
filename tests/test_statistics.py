"""Intervals and tests on simulated patients, whose true scores are known."""

import numpy as np
import pytest
from scipy import stats

from ehr_jax.evaluation.subgroups import large_enough
from ehr_jax.metrics import weighted
from ehr_jax.metrics.statistics import Estimate, bootstrap, difference, holm, resamples
from shgt_jax.metrics import weighted_f1

TRIALS = 2000
# Three standard errors of a rate near 5% over that many trials.
SLACK = 3 * np.sqrt(0.05 * 0.95 / TRIALS)


def visits_of(patients):
    return np.repeat(np.arange(patients), 1 + np.arange(patients) % 6)


def estimates(values, patient):
    """For values by trial, seed and visit, averaged per patient and then over patients."""
    shares = 1 / np.bincount(patient)[patient]
    weights = np.vstack([*resamples(patient)]) * shares / shares.sum()
    per_seed, draws = values @ shares / shares.sum(), values.mean(axis=1) @ weights.T
    return [Estimate(*own, patient.max() + 1) for own in zip(per_seed, draws, strict=True)]


def coverage(found, truth):
    return np.mean([low <= truth <= high for low, high in (own.interval for own in found)])


@pytest.mark.parametrize("patients", [12, 200])
def test_intervals_cover_the_truth_though_a_patients_visits_are_alike(patients):
    rng, patient = np.random.default_rng(0), visits_of(patients)
    skill = rng.beta(3, 2, (TRIALS, 1, patients))[..., patient]
    values = rng.binomial(10, skill) / 10
    assert coverage(estimates(values, patient), 0.6) == pytest.approx(0.95, abs=SLACK)
    # Resampling visits, as if they were independent, would not do.
    assert coverage(estimates(values, np.arange(len(patient))), 0.6) < 0.85


@pytest.mark.parametrize(("seeds", "seed_noise"), [(1, 0.0), (5, 0.03)])
def test_a_paired_test_has_its_stated_level_and_coverage(seeds, seed_noise):
    rng, patient = np.random.default_rng(1), visits_of(100)
    shared = rng.normal(0, 1, (TRIALS, 1, 100))

    def model(gain):
        own = shared + rng.normal(gain, 0.1, shared.shape)
        return estimates(own[..., patient] + rng.normal(0, seed_noise, (TRIALS, seeds, 1)), patient)

    base = model(0)
    equal, better = (list(map(difference, model(gain), base, strict=True)) for gain in (0, 0.1))
    assert np.mean([own.p < 0.05 for own in equal]) == pytest.approx(0.05, abs=SLACK)
    assert np.mean([own.low < 0.1 < own.high for own in better]) == pytest.approx(0.95, abs=SLACK)
    assert np.mean([own.p < 0.05 for own in better]) > 0.95  # Unpaired, it would be near 0.1.


def test_weighted_f1s_interval_covers_its_expectation_over_many_rare_labels():
    rng, chances, found = np.random.default_rng(0), 1 / np.arange(2, 302), []
    for _ in range(150):
        truth = rng.random((200, 300)) < chances
        measure = weighted_f1(truth, 2.5 * truth + rng.normal(size=truth.shape))
        draws = bootstrap([measure], np.arange(200), draws=200)[0]
        found.append(Estimate(measure(np.ones((1, 200))), draws, 200))
    assert coverage(found, np.mean([own.mean for own in found])) > 0.9


def test_it_agrees_with_scipys_paired_t_test():
    first, second = np.random.default_rng(2).random((2, 40))
    found = [weighted.mean(values, np.ones(40)) for values in (first + 0.1, second)]
    draws = bootstrap(found, np.arange(40), draws=10_050)
    assert draws.shape == (2, 10_050)
    means = np.array([[first.mean() + 0.1], [second.mean()]])
    ours = difference(*(Estimate(*own, 40) for own in zip(means, draws, strict=True)))
    theirs = stats.ttest_rel(first + 0.1, second)
    assert (ours.low, ours.high) == pytest.approx(theirs.confidence_interval(), abs=0.003)
    assert ours.p == pytest.approx(theirs.pvalue, rel=0.15)


def test_equal_models_and_a_lone_patient_show_no_difference():
    same = Estimate(np.array([0.5, 0.5]), np.linspace(0, 1, 50), 30)
    assert difference(same, same) == (0, 0, 0, 1)
    alone = Estimate(np.array([0.9]), np.full(50, 0.9), 1)
    assert difference(alone, same._replace(patients=1)).p == 1
    assert np.isnan(alone.interval).all()


def test_holm_on_a_worked_example():
    assert holm([0.04, 0.005, 0.03, 0.7, 0.01]) == pytest.approx([0.09, 0.025, 0.09, 0.7, 0.04])
    assert holm([0.6, 0.9]).tolist() == [1, 1]


@pytest.mark.parametrize(
    ("sizes", "unknown", "shown"),
    [
        ((11, 30, 20), 0, "abc"),
        ((10, 30, 20), 0, "b"),  # Otherwise the total would give `a` away.
        ((10, 30, 5), 0, "b"),
        ((11, 30, 20), 3, "bc"),
        ((5, 5, 5), 0, ""),
    ],
)
def test_small_groups_are_withheld_and_cannot_be_worked_out(sizes, unknown, shown):
    names = np.repeat([*"abc?"], [*sizes, unknown]).repeat(2)
    patient = np.arange(len(names)) // 2
    found = large_enough({name: names == name for name in "abc"}, patient, patient >= 0)
    assert found == {name: sizes["abc".index(name)] for name in shown}
