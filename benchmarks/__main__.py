"""Runs every benchmark on the hardware that it finds, then repeats their ratios.

python -m benchmarks
python -m benchmarks --only=csrec,seeds --peer_python=PYHEALTH_VENV/bin/python
"""

import os
import subprocess
import sys

from absl import flags

from benchmarks.figures import MARK
from benchmarks.hospitals import define_folder_flag, hospital
from benchmarks.processes import run_process
from ehr_jax.errors import UserError, unknown_name
from experiments.ui import cli

NAMES = (
    *("csrec", "shgt", "convergence", "seeds", "scale"),
    *("reading", "predicting", "baselines", "logistic", "costs"),
)
_CSREC_PATIENTS = 12_000
# Asked in a child, since JAX would keep a hold on the accelerator.
_HARDWARE = "import jax; print('JAX', jax.__version__, [d.device_kind for d in jax.devices()])"


def define_flags(flag_values: flags.FlagValues) -> None:
    flags.DEFINE_list("only", [], f"Some of {', '.join(NAMES)}.", flag_values)
    flags.DEFINE_string("peer_python", "", "A Python with PyHealth, to race it.", flag_values)
    flags.DEFINE_string("demo", "data/mimic4_demo", "The MIMIC-IV demo's folder.", flag_values)
    flags.DEFINE_string("diabetes", "data/diabetes130", "Diabetes-130's folder.", flag_values)
    define_folder_flag(flag_values)


def arguments(name: str, flag_values: flags.FlagValues) -> list[str]:
    hospitals, peer = f"--hospitals={flag_values.hospitals}", flag_values.peer_python
    if name == "csrec":
        data = hospital(flag_values.hospitals, _CSREC_PATIENTS)
        return ["--dataset=synthetic", f"--data_dir={data}"]
    return {
        "convergence": [hospitals],
        "seeds": [hospitals, f"--demo={flag_values.demo}"],
        "scale": [hospitals],
        "reading": [hospitals, f"--peer_python={peer}"],
        "predicting": [hospitals],
        "baselines": [f"--peer_python={peer}"],
        "logistic": ["--dataset=diabetes130", f"--data_dir={flag_values.diabetes}"],
    }.get(name, [])


def main(flag_values: flags.FlagValues) -> None:
    if unknown := [name for name in flag_values.only if name not in NAMES]:
        raise unknown_name("benchmark", unknown[0], NAMES)
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # A PyTorch twin shares the GPU.
    hardware = run_process("JAX", [sys.executable, "-c", _HARDWARE]).output.strip()
    summary, failed = [f"{hardware}, {os.process_cpu_count()} cores"], []
    for name in flag_values.only or NAMES:
        if name == "baselines" and not flag_values.peer_python:
            summary.append("baselines: not run, for want of --peer_python")
            continue
        print(f"\n## {name}", flush=True)
        command = [sys.executable, "-m", f"benchmarks.{name}", *arguments(name, flag_values)]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
            for line in process.stdout or ():
                print(line, end="", flush=True)
                if line.startswith(MARK):
                    summary.append(f"{name}: {line.removeprefix(MARK).strip()}")
        failed += [name] if process.returncode else []
    print("\n## Summary", *summary, sep="\n")
    if failed:
        raise UserError(f"These failed: {', '.join(failed)}.")


if __name__ == "__main__":
    cli.execute(define_flags, main, __doc__)
