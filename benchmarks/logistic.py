"""Times `lr`'s solver beside scikit-learn's fastest, on one objective and to the same loss.

python -m benchmarks.logistic --dataset=diabetes130

scikit-learn fits the labels in parallel on every core, and ours uses one. Its solver, precision and
tolerance are the quickest that come within 0.01% of our loss on a few of the labels.
"""

import functools
import itertools
import math
import os
import statistics
import time
import warnings
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import sklearn
from absl import flags
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.utils.parallel import Parallel, delayed

from benchmarks.figures import headline
from ehr_jax.cohort.split import TRAIN
from ehr_jax.config.run import RunConfig
from ehr_jax.models.logistic import Weights, fit_logistic
from ehr_jax.training.prepare import prepare
from experiments.ui import cli

SOLVERS = "newton-cg", "lbfgs", "newton-cd", "newton-cd-gram", "newton-cholesky"
TOLERANCES = [10 ** (-half_decades / 2) for half_decades in range(6, 19)]
LOSS_MARGIN = 1e-4
PILOT_LABELS = 8


def define_flags(flag_values: flags.FlagValues) -> None:
    """Defines the dataset's flags, and the size of the benchmark."""
    cli.define_source_flags(flag_values)
    flags.DEFINE_string("task", "diagnosis", "diagnosis or medication.", flag_values)
    flags.DEFINE_integer("labels", 256, "How many to sample.", 1, flag_values=flag_values)
    flags.DEFINE_integer("repeats", 3, "Fits of each, in turn.", 1, flag_values=flag_values)


class Problem(NamedTuple):
    """The arguments of `fit_logistic`."""

    design: sparse.csr_array
    truth: sparse.csr_array
    c: float

    def sample(self, count: int) -> Problem:
        """The problem for at most `count` labels, evenly spaced in order of frequency."""
        positives = self.truth.sum(axis=0)
        order = np.argsort(positives, kind="stable")
        # scikit-learn needs both classes.
        order = order[(positives[order] > 0) & (positives[order] < self.truth.shape[0])]
        strata = np.array_split(order, min(count, len(order)))
        return self._replace(truth=self.truth[:, [labels[len(labels) // 2] for labels in strata]])

    def loss(self, weights: Weights) -> float:
        """The objective in float64, summed over the labels."""
        weights = weights.astype(float)
        logits = self.design @ weights
        log_loss = np.logaddexp(0, logits).sum() - (self.truth * logits).sum()
        return float((weights[1:] ** 2).sum() / 2 + self.c * log_loss)


def fit_scikit_learn(problem: Problem, solver: str, dtype: str, tolerance: float) -> Weights:
    """The weights from a `LogisticRegression` for each label, with the intercepts first."""
    features = problem.design[:, 1:].astype(dtype)
    features.indices, features.indptr = sparse.safely_cast_index_arrays(features)
    model = functools.partial(
        LogisticRegression, alpha=1 / problem.c, solver=solver, tol=tolerance, max_iter=1000
    )
    fits = (delayed(model().fit)(features, column) for column in problem.truth.T.toarray())
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        return np.array([np.r_[fit.intercept_, fit.coef_[0]] for fit in Parallel(-1)(fits)]).T


def timed(fit: Callable[..., Weights], *arguments: object) -> tuple[float, Weights]:
    """The seconds that a fit takes, and its weights."""
    start = time.perf_counter()
    weights = fit(*arguments)
    return time.perf_counter() - start, weights


def fastest(problem: Problem, candidates: list[tuple[str, str]]) -> tuple[str, str, float]:
    """The solver, precision and tolerance with which scikit-learn matches our loss soonest."""
    target = problem.loss(fit_logistic(*problem)) * (1 + LOSS_MARGIN)
    best_seconds, best = math.inf, None
    for solver, dtype in candidates:
        for tolerance in TOLERANCES:
            seconds, weights = timed(fit_scikit_learn, problem, solver, dtype, tolerance)
            if seconds >= best_seconds:  # A tighter tolerance would only take longer.
                break
            if problem.loss(weights) <= target:
                best_seconds, best = seconds, (solver, dtype, tolerance)
                break
    if not best:
        raise SystemExit("None of scikit-learn's solvers reaches our loss.")
    return best


def main(flag_values: flags.FlagValues) -> None:
    """Chooses scikit-learn's settings, and then times the two solvers in turn."""
    config = RunConfig.create("lr", cli.source(flag_values), task=flag_values.task)
    training = prepare(config).parts[TRAIN]
    examples = training.where(training.scored)
    design = config.module(examples.inputs.vocabularies).design(examples)
    problem = Problem(design, examples.targets.astype(bool), config.model.c)
    problem = problem.sample(flag_values.labels)
    print(f"scikit-learn {sklearn.__version__} on {os.process_cpu_count()} cores")
    print("{:,} examples, {:,} features, {:,} labels".format(*design.shape, problem.truth.shape[1]))

    pilot = problem.sample(PILOT_LABELS)
    fit_scikit_learn(pilot, SOLVERS[0], "float32", TOLERANCES[0])  # Starts joblib's workers.
    solver, dtype, _ = fastest(pilot, [*itertools.product(SOLVERS, ("float32", "float64"))])
    settings = fastest(problem, [(solver, dtype)])
    contestants = {
        "ehr-jax": (fit_logistic, *problem),
        "scikit-learn's {} ({}, tol={:.0e})".format(*settings): (
            fit_scikit_learn,
            problem,
            *settings,
        ),
    }
    fits = [[timed(*call) for call in contestants.values()] for _ in range(flag_values.repeats)]
    medians = []
    for name, repeats in zip(contestants, zip(*fits, strict=True), strict=True):
        seconds, weights = zip(*repeats, strict=True)
        medians.append(statistics.median(seconds))
        spread = f"{min(seconds):.2f}-{max(seconds):.2f}"
        print(f"{name}: {medians[-1]:.2f} s ({spread}), loss {problem.loss(weights[0]):,.1f}")
    headline(f"lr fits {medians[1] / medians[0]:.1f}x as fast as scikit-learn's {solver}")


if __name__ == "__main__":
    cli.execute(define_flags, main, __doc__)
