"""Several devices and hosts, simulated on the CPU, give one device's result."""

import os
import shutil
import socket
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from ehr_jax.api import train_in
from tests.invented import config_for, hospital, small

SETTINGS = {"epochs": 3, "learning_rate": 0.02}
# The command, saving after every epoch. A host with DIE set is killed after the first.
PROGRAM = """
import os, signal
from ehr_jax.training import fit
from ehr_jax.training.observer import Observer
from experiments.ui import cli
from experiments import train
fit.CHECKPOINT_INTERVAL_S = 0
if os.environ["DIE"]:
    Observer.epoch_done = lambda *_: os.kill(os.getpid(), signal.SIGKILL)
cli.execute(train.define_flags, train.main, "")
"""


def start(model, folder, *flags, devices, die=""):
    settings = [f"--set={key}={value}" for key, value in (small(model) | SETTINGS).items()]
    source = ["--dataset=table", "--data_dir=events.csv", "--workdir=run", "--seeds=0,1"]
    environment = {key: value for key, value in os.environ.items() if "proxy" not in key.lower()}
    environment |= {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": str(devices), "DIE": die}
    command = [sys.executable, "-c", PROGRAM, f"--model={model}", *source, *settings, *flags]
    return subprocess.Popen(command, cwd=folder, env=environment, stdout=subprocess.PIPE, text=True)


def two_hosts(model, folder, die):
    with socket.create_server(("127.0.0.1", 0)) as free:
        flags = f"--coordinator=127.0.0.1:{free.getsockname()[1]}", "--hosts=2"
    return [
        start(model, folder, *flags, f"--host={host}", devices=1, die="yes" * (die and host))
        for host in range(2)
    ]


def finish(*processes):
    try:
        printed = [process.communicate(timeout=200)[0] for process in processes]
    finally:
        for process in processes:
            process.kill()
    assert [process.returncode for process in processes] == [0] * len(processes)
    return printed


def assert_equals_one_device(model, folder):
    config = config_for(model, folder / "events.csv", seeds=(0, 1), **SETTINGS)
    train_in(folder / "single", config)
    found, expected = (
        pd.read_parquet(folder / name / "predictions.parquet")
        .explode(["codes", "scores"])
        .pivot(index=["seed", "visit_id"], columns="codes", values="scores")
        .astype(float)
        for name in ("run", "single")
    )
    np.testing.assert_allclose(found, expected, atol=1e-3)


@pytest.fixture
def folder(tmp_path):
    hospital(60).to_csv(tmp_path / "events.csv", index=False)
    return tmp_path


def test_eight_devices(folder):
    finish(start("csrec", folder, devices=8))
    assert_equals_one_device("csrec", folder)


def test_two_hosts_resume_after_one_is_killed_and_so_do_other_devices(folder):
    leader, victim = two_hosts("shgt", folder, die=True)
    victim.communicate(timeout=200)
    leader.kill()
    leader.communicate()
    assert not (folder / "run" / "metrics.json").exists()
    shutil.copytree(folder / "run", folder / "interrupted")

    said, silent = finish(*two_hosts("shgt", folder, die=False))
    assert "Resuming after epoch 1" in said
    assert "Results are in" not in silent
    assert_equals_one_device("shgt", folder)

    (folder / "run").rename(folder / "finished")
    (folder / "interrupted").rename(folder / "run")
    assert "Resuming after epoch 1" in finish(start("shgt", folder, devices=8))[0]
    assert_equals_one_device("shgt", folder)
