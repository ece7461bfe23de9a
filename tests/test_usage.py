"""What every command does for a newcomer: help, hints for mistakes, and progress."""

import contextlib
import io
import os
import pty
import re
import shutil
import subprocess
import sys
import threading
from importlib import metadata

import pytest
from absl import flags

from ehr_jax.datasets.download import RELEASES
from ehr_jax.readers import DATASETS
from ehr_jax.registry import models
from experiments.ui import cli, progress

EHR_JAX = [sys.executable, "-c", "from experiments.ui import cli; cli.main()"]


@pytest.fixture
def ehr_jax_command(monkeypatch, capsys, tmp_path):
    monkeypatch.chdir(tmp_path)

    def execute(line):
        monkeypatch.setattr(sys, "argv", ["ehr-jax", *line.split()])
        cli.main()
        return capsys.readouterr().out

    return execute


def test_help_and_mistyped_flags_import_no_large_library():
    program = """
import contextlib, sys
from experiments.ui import cli
for words in [], *([name, flag] for name in cli.COMMANDS for flag in ("--help", "--mistyped")):
    sys.argv[1:] = words
    with contextlib.suppress(SystemExit):
        cli.main()
sys.exit(sorted({"jax", "pandas", "numpy", "pyarrow", "rich", "pooch"} & {*sys.modules}) or 0)
"""
    subprocess.run([sys.executable, "-c", program], check=True, stdout=subprocess.DEVNULL)


@pytest.mark.parametrize("command", cli.COMMANDS)
def test_help_has_an_example_and_the_commands_own_flags_alone(command, ehr_jax_command):
    text, defined = ehr_jax_command(f"{command} --help"), flags.FlagValues()
    sys.modules[f"experiments.{command}"].define_flags(defined)
    assert sorted(re.findall(r"^  --(\w+)", text, re.MULTILINE)) == sorted(defined)
    assert f"  ehr-jax {command} --" in text
    assert "Required." in text
    assert ehr_jax_command(f"help {command}") == text
    assert f"  {command} " in ehr_jax_command("--help")


def test_help_names_every_model_and_dataset(ehr_jax_command):
    def words(command):
        return {*re.findall(r"\w+", ehr_jax_command(f"{command} -h").partition("Flags:")[2])}

    assert {*DATASETS, *(name for _, name in models())} <= words("train")
    assert {*DATASETS} & words("download") == {*RELEASES}


def test_version(ehr_jax_command):
    assert ehr_jax_command("--version").split() == ["ehr-jax", metadata.version("ehr-jax")]


@pytest.mark.parametrize(
    ("line", "nearest"),
    [
        ("trian", "train"),
        ("train --modle=csrec", "--model"),
        ("train --data-dir=here", "--data_dir"),
        ("predict --topk=3", "--top_k"),
        ("train --dataset=synthetic --model=SGHT", "shgt"),
        ("train --dataset=synthetic --model=lr --task=diagnoses", "diagnosis"),
        ("train --dataset=diabetes --model=shgt", "diabetes130"),
        ("prepare --dataset=mimic4-demo --output=events.parquet", "mimic4_demo"),
        ("train --dataset=synthetic --model=shgt --variant=as-printed", "as_printed"),
        ("train --dataset=synthetic --model=shgt --set=learning-rate=1", "learning_rate"),
        ("compare --dataset=synthetic --models=csrec,gamnet", "gamenet"),
        ("compare --dataset=synthetic --models=csrec --set=widht=8", "width"),
        ("study --dataset=synthetic --model=csrec --name=ablations", "ablation"),
        ("study --dataset=synthetic --model=csrec --name=grid --grid=drop_out=0.1", "dropout"),
    ],
)
def test_a_mistyped_name_suggests_the_nearest(line, nearest, ehr_jax_command, tmp_path):
    with pytest.raises(SystemExit, match=f"Did you mean '{nearest}'"):
        ehr_jax_command(line)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("train", "Give --model and --dataset. See --help."),
        ("predict --workdir=run --top_k=many", "--top_k must be a positive integer, not 'many'"),
        ("predict --workdir=run --top_k=0", "--top_k must be a positive integer, not '0'"),
        ("predict --top_k=many --workdir=run", "--top_k must be a positive integer, not 'many'"),
        ("predict --workdir=run --raw=maybe", "--raw must be true or false, not 'maybe'"),
        ("predict --noraw=1 --workdir=run", "--noraw=1 does not take an argument"),
        ("train --model=csrec", "Give --dataset. See --help."),
        ("predict --workdir=run", "Give --input .* patient_id, visit_id"),
        ("predict --workdir=run --input=absent.csv", "absent.csv does not exist"),
        ("predict --workdir=run --input=a.csv --data_dir=b.csv", "Give only one"),
        ("prepare --dataset=synthetic --output=s3://bucket/events.parquet", "must be on a disk"),
        ("evaluate --workdir=run --dataset=synthetic --output=.", "must name a file"),
        ("train --dataset=synthetic --model", "Missing value for flag --model"),
        ("train --dataset=synthetic --model=repeat --task=diagnosis --variant=a", "no variants"),
    ],
)
def test_a_misused_flag_gets_plain_words(line, message, ehr_jax_command):
    with pytest.raises(SystemExit, match=message):
        ehr_jax_command(line)


def test_a_studys_folder_is_answered_with_its_runs(ehr_jax_command, tmp_path):
    for model in "csrec", "lr":
        (tmp_path / "study" / "runs" / model).mkdir(parents=True)
        (tmp_path / "study" / "runs" / model / "config.json").touch()
    with pytest.raises(SystemExit, match="one of: study/runs/csrec, study/runs/lr"):
        ehr_jax_command("evaluate --workdir=study --dataset=synthetic")


def test_a_reader_that_leaves_early_causes_no_noise():
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run([*EHR_JAX, "train", "--help"], stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert done.stderr == b""


def test_a_malformed_row_that_is_not_utf8_gets_one_message(tmp_path):
    rows = b"p,v,2020-01-01,diagnosis,4019,icd9\n" * 3000 + b"\xff,\n"
    (tmp_path / "in.csv").write_bytes(b"patient_id,visit_id,time,kind,code,system\n" + rows)
    words = ["prepare", "--dataset=table", "--data_dir=in.csv", "--output=out.parquet"]
    done = subprocess.run([*EHR_JAX, *words], cwd=tmp_path, stderr=subprocess.PIPE)
    assert done.stderr.startswith(b"Error: in.csv") and b"Traceback" not in done.stderr


def test_a_damaged_checkpoint_gets_one_message(tmp_path, pytestconfig):
    run = shutil.copytree(pytestconfig.rootpath / "tests/stored/format-1-csrec", tmp_path / "run")
    for path in run.glob("checkpoints/*/arrays/d/*"):
        path.write_bytes(path.read_bytes()[::-1])
    words = ["evaluate", f"--workdir={run}", "--dataset=synthetic"]
    done = subprocess.run([*EHR_JAX, *words], stderr=subprocess.PIPE, text=True)
    assert "damaged" in done.stderr and "Traceback" not in done.stderr


def test_other_unraisable_errors_are_shown(capsys):
    class Faulty:
        def __del__(self):
            raise RuntimeError("a fault of our own")

    cli.execute(lambda flag_values: None, lambda flag_values: Faulty(), "", ["command"])
    assert "a fault of our own" in capsys.readouterr().err


def test_a_log_hears_of_long_work_in_plain_lines(monkeypatch):
    class Log(io.StringIO):
        def write(self, text):
            super().write(text)
            if "Training" in text:
                heard.set()

    heard = threading.Event()
    monkeypatch.setattr(progress, "LONGEST_SILENCE_S", 0.01)
    monkeypatch.delenv("FORCE_COLOR", raising=False)
    with contextlib.redirect_stdout(Log()) as log, progress.Activity("Reading") as activity:
        activity.update("Training", 3, 1500)
        assert heard.wait(60)
    last = log.getvalue().split("\n")[-2]
    assert re.fullmatch(r"Still working after 0:\d\d:\d\d\. Training, 3 of 1,500\.", last)


def test_a_terminal_gets_a_bar_in_place_of_log_lines(monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    screen, terminal = pty.openpty()
    with (
        os.fdopen(terminal, "w") as stream,
        contextlib.redirect_stdout(stream),
        progress.Activity("Reading") as activity,
    ):
        activity.update("Training", 3, 150)
        activity.log("Epoch 3")
    shown = b""
    with contextlib.suppress(OSError):  # Linux reports the end of a terminal as an error.
        while piece := os.read(screen, 4096):
            shown += piece
    os.close(screen)
    assert b"Training" in shown and b"3/150" in shown
    assert b"Epoch 3" not in shown
