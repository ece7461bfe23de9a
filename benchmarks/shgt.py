"""Times a full-batch SHGT step at the paper's MIMIC-III size, beside a PyTorch twin.

python -m benchmarks.shgt
"""

import concurrent.futures
import functools
import multiprocessing
import resource
import statistics
import time
import timeit
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from absl import flags

from benchmarks import pace
from benchmarks.figures import headline
from benchmarks.random_patients import KINDS, PATIENTS, VISITS, random_examples
from ehr_jax.config.run import RunConfig
from ehr_jax.layers.kernels import fastest_operand_dtype
from ehr_jax.readers.records import Source
from ehr_jax.task import Examples
from ehr_jax.training.trainer import Trainer
from experiments.ui import cli

WIDTH, LAYERS = 256, 2
TOLERANCE = {"float32": 1e-5, "bfloat16": 5e-3}


class Result(NamedTuple):
    step_s: list[float]
    peak_gb: float
    probabilities: np.ndarray


def define_flags(flag_values: flags.FlagValues) -> None:
    flags.DEFINE_integer("patients", PATIENTS, "To train on.", 100, flag_values=flag_values)
    flags.DEFINE_integer("repeats", 3, "Timed steps of each.", 1, flag_values=flag_values)


def contest(framework: str, operands: str, patients: int, repeats: int) -> Result:
    settings = {"batch_size": 0, "operands": operands, "width": WIDTH, "layers": LAYERS}
    config = RunConfig.create("shgt", Source("mimic3"), settings=settings)
    examples = random_examples(config.spec.task, patients)
    priors = config.spec.priors(examples, None, config.model)
    trainer = Trainer(config, priors, examples)
    progress = trainer.start()
    # At their start the parameters make attention almost uniform, which would hide differences.
    [state] = progress.groups
    params = jax.tree.map(lambda leaf: 2.5 * leaf, state.params)
    progress = progress._replace(groups=[state._replace(params=params)])
    step: Callable[[], Any]
    if framework == "ehr-jax":
        some = np.arange(patients) < 100
        first = examples.of_patients(some)
        probabilities = pace.probabilities(config, priors, params, first)

        def step() -> None:
            nonlocal progress
            progress, _ = trainer.train_epoch(progress)
    else:
        step, probabilities = twin_step(config, params, priors, examples)
    step()
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        step()
        times.append(time.perf_counter() - start)
    peak_gb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    return Result(times, peak_gb, probabilities[:100])


def twin_step(
    config: RunConfig, params: Any, priors: Any, examples: Examples
) -> tuple[Callable[[], None], np.ndarray]:
    # Imported here so that PyTorch adds nothing to our own process's memory.
    from benchmarks.shgt_twin import SHGTTwin

    twin = SHGTTwin(config, params, priors, examples)
    probabilities = twin.eval()()[0].detach().sigmoid().cpu().numpy()
    return twin.train().step, probabilities


def product_rate(operands: str) -> float:
    """The best FLOP/s of a plain square matrix product, over several sizes and tries."""
    product = jax.jit(functools.partial(jnp.matmul, preferred_element_type=jnp.float32))
    rates = []
    with jax.default_matmul_precision("float32" if operands == "float32" else None):
        for size in 1024, 2048, 4096:
            matrix = jax.random.normal(jax.random.key(0), (size, size), operands)
            times = timeit.repeat(lambda m=matrix: product(m, m).block_until_ready(), number=1)
            rates.append(2 * size**3 / min(times))
    return max(rates)


def step_flop(patients: int, attention_products: int) -> int:
    """In a step's large matrix products. Each dense one has two more in the backward pass."""
    codes, visits = sum(size for size, _ in KINDS.values()), patients * VISITS // PATIENTS
    nodes, labels = codes + visits, KINDS["diagnosis"][0]
    layer = attention_products * nodes * nodes + 3 * 2 * nodes * WIDTH
    return 2 * WIDTH * (LAYERS * layer + 3 * (visits * codes + patients * labels))


def apart(function: Callable, *arguments: Any) -> Any:
    """In a process of its own, so that the peak memory and the accelerator are its own."""
    with concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(function, *arguments).result()


def main(flag_values: flags.FlagValues) -> None:
    patients, repeats = flag_values.patients, flag_values.repeats
    default = apart(fastest_operand_dtype)
    print(f"{patients:,} patients, 3,655 codes, width {WIDTH}, {LAYERS} layers.")
    results = {}
    for operands in dict.fromkeys(["float32", default]):
        for framework in "PyTorch", "ehr-jax":
            result = apart(contest, framework, operands, patients, repeats)
            results[framework, operands] = result
            expected = results["PyTorch", "float32"].probabilities
            difference = np.abs(result.probabilities - expected).max()
            print(
                f"{framework:8}{operands:9}{statistics.median(result.step_s):6.2f} s a step "
                f"({min(result.step_s):.2f}-{max(result.step_s):.2f}), {result.peak_gb:.2f} GB, "
                f"probabilities within {difference:.0e} of the float32 twin's"
            )
            if not difference < TOLERANCE[operands]:
                raise SystemExit("The twin computes something else.")
    step_s = {name: statistics.median(result.step_s) for name, result in results.items()}
    ours, rate = step_s["ehr-jax", default], apart(product_rate, default)
    for operands in dict.fromkeys(["float32", default]):
        ratio = step_s["PyTorch", operands] / ours
        headline(f"a full-batch SHGT step in {default} is {ratio:.2f}x PyTorch's in {operands}")
    # Attention has two products forward and four backward, and one to find its scores again.
    done, needed = (step_flop(patients, products) / ours / rate for products in (7, 6))
    headline(
        f"the step runs at {done:.0%} of the machine's {rate / 1e9:.0f} GFLOP/s; "
        f"{needed:.0%} if recomputed scores count for nothing"
    )


if __name__ == "__main__":
    cli.execute(define_flags, main, __doc__)
