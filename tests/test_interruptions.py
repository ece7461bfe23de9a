"""A run that is killed, interrupted or out of room loses nothing: a rerun gives its result."""

import errno
import json
import os
import random
import re
import shutil
import socket
from signal import SIGCONT, SIGINT, SIGKILL, SIGSTOP

import psutil
import pytest

from tests.forked import Command, Fault
from tests.invented import hospital

RESULTS = "split.parquet", "predictions.parquet", "aggregates.json", "metrics.json"
LAST_CHECKPOINT = "checkpoints/5"


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    home = tmp_path_factory.mktemp("interruptions")
    hospital(40).to_csv(home / "events.csv", index=False)
    return home


@pytest.fixture
def folder(home):
    shutil.rmtree(home / "trial", ignore_errors=True)
    (home / "trial").mkdir()
    return home / "trial"


def finished(folder):
    """Runs to the end, and returns the results and the names of all else that is left."""
    code, printed = Command(folder).finish()
    assert code == 0 and "Traceback" not in printed, printed
    run = folder / "run"
    found = {name: (run / name).read_bytes() for name in RESULTS}
    found["metrics.json"] = json.loads(found["metrics.json"]) | {"timing": None}
    found["curves"] = sorted(path.stat().st_size for path in run.glob("tensorboard/*/*"))
    left = [*run.iterdir(), *run.glob("checkpoints/*")]
    return found | {"left": sorted(str(path.relative_to(run)) for path in left)}


@pytest.fixture(scope="module")
def uninterrupted(home):
    (home / "whole").mkdir()
    found = finished(home / "whole")
    assert LAST_CHECKPOINT in found["left"]
    return found


def moments(rng):
    """In the order of a run. A whole file is made, perhaps opened again, and then renamed."""

    def during(name, times):
        return [Fault(SIGKILL, rf"partial-.*{name}", rng.randint(1, 3)) for _ in range(times)]

    yield from (Fault(SIGKILL, "cohorts", 1, rng.uniform(0, 0.005)) for _ in range(4))
    yield from during("npz", 5) + during("config.json", 4)
    yield from (Fault(SIGKILL, "config.json", 1, rng.uniform(0, 0.1)) for _ in range(8))
    for step in range(1, 6):
        for _ in range(3):
            yield Fault(SIGKILL, rf"checkpoints/{step}\.", rng.randint(1, 6), rng.uniform(0, 0.002))
        yield Fault(SIGKILL, "tensorboard" if step % 2 else rf"checkpoints/{step - 1}$")
    for name in RESULTS:
        yield from (Fault(SIGKILL, rf"partial-.*{name}", 2) for _ in range(2))
    yield from during("report.html", 1)


def test_fifty_kills_change_no_result(folder, uninterrupted):
    kills, half_written = 0, set()
    for fault in moments(random.Random(0)):
        code, printed = Command(folder, fault).finish()
        assert code == -SIGKILL, (fault, printed)
        kills += 1
        half_written |= {path.name for path in folder.rglob(".partial-*")}
        half_written |= {path.name for path in folder.glob("run/checkpoints/*tmp*")}
    assert kills == 50
    for name in "npz", "config.json", "orbax", *RESULTS:
        assert any(name in own for own in half_written), name
    assert finished(folder) == uninterrupted


def test_ctrl_c_says_so_and_the_run_resumes(folder, uninterrupted):
    for where in r"checkpoints/2\.", "tensorboard/.*events", "predictions":
        code, printed = Command(folder, Fault(SIGINT, where, 2)).finish()
        assert code == 130 and "Interrupted" in printed and "Traceback" not in printed, printed
    assert "Resuming after epoch 1" in printed
    assert finished(folder) == uninterrupted


def test_a_full_disk_is_named_and_the_run_resumes(folder, uninterrupted):
    files = "partial-.*predictions", "partial-.*metrics", "report.html"
    for where in "config.json", r"checkpoints/2\..*arrays", "tensorboard", *files:
        code, printed = Command(folder, Fault(None, where)).finish()
        assert code == 1 and "Traceback" not in printed, printed
        message = printed.partition("Error: ")[2]
        assert os.strerror(errno.EFBIG) in message
        assert re.search(r"(partial-\.\*)?(\w+)", where)[2] in message
    assert finished(folder) == uninterrupted


def test_a_second_run_is_refused_while_the_first_goes_on(folder, uninterrupted):
    first = Command(folder, Fault(SIGSTOP, r"checkpoints/2\.", 2))
    try:
        while psutil.Process(first.process.pid).status() != psutil.STATUS_STOPPED:
            first.process.join(0.05)
        code, printed = Command(folder).finish()
    finally:
        os.kill(first.process.pid, SIGCONT)
    assert code == 1 and "Another process is training" in printed
    assert first.finish()[0] == 0
    assert finished(folder) == uninterrupted


def test_changed_data_is_refused_and_moved_data_resumes(folder, uninterrupted):
    assert Command(folder, Fault(SIGKILL, r"checkpoints/3\.")).finish()[0] == -SIGKILL
    text = (folder.parent / "events.csv").read_text()
    (folder / "changed.csv").write_text(text.replace("C07AB02", "C03CA01", 1))
    code, printed = Command(folder, flags=["--data_dir=changed.csv"]).finish()
    assert code == 1 and "it began on other data" in printed
    (folder / "moved.csv").write_text(text)
    code, printed = Command(folder, flags=["--data_dir=moved.csv"]).finish()
    assert code == 0 and "Resuming after epoch 2" in printed
    assert finished(folder) == uninterrupted


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--data_dir=absent.csv", "absent.csv"),
        ("--data_dir=fewer.csv", "it began on other data"),
        ("--workdir=elsewhere", "Give a shared --workdir"),
    ],
)
def test_a_mistake_on_one_host_stops_both(folder, flag, message):
    hospital(39).to_csv(folder / "fewer.csv", index=False)
    with socket.create_server(("127.0.0.1", 0)) as free:
        shared = f"--coordinator=127.0.0.1:{free.getsockname()[1]}", "--hosts=2"
    hosts = [Command(folder, flags=[*shared, *own]) for own in (["--host=0"], ["--host=1", flag])]
    (first_code, first), (second_code, second) = (host.finish() for host in hosts)
    assert (first_code, second_code) == (1, 1)
    assert "Host 1 stopped" in first and message in second
