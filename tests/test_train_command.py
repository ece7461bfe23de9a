import json
import subprocess
import sys

import pytest

from experiments import train
from experiments.ui import cli


def command(*flags):
    cli.execute(train.define_flags, train.main, train.__doc__, ["train", *flags])


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--model=csrek", "Did you mean 'csrec'"),
        ("--dataset=mimic5", "Unknown dataset"),
        ("--dataset=mimic4", "physionet.*synthetic"),
        ("--set=head=2", "Did you mean 'heads'"),
        ("--set=heads=many", "heads must be a whole number"),
        ("--set=heads=0", "heads must be 1 or more"),
        ("--set=dropout=nan", "dropout must be a number"),
        ("--set=heads", "key=value"),
        ("--epochs=0", "epochs must be 1 or more"),
        ("--seeds=1,1", "distinct"),
        ("--seeds=a", "whole numbers"),
        ("--task=diagnosis", "--task=medication only"),
        ("--variant=as_printed", "Unknown variant"),
        ("--ddi_file=absent.csv", "absent.csv"),
        ("csrec", "Unexpected argument"),
    ],
)
def test_a_mistake_exits_with_a_message_and_leaves_nothing(flags, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(SystemExit, match=message):
        command("--model=csrec", "--dataset=synthetic", flags)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("model", "dataset", "folder", "patients"),
    [("csrec", "mimic4", "mimic4_demo", 37), ("shgt", "mimic3_demo", "mimic3_demo", 11)],
)
def test_trains_on_a_real_demo(model, dataset, folder, patients, open_data, tmp_path):
    flags = [f"--model={model}", f"--dataset={dataset}", f"--data_dir={open_data / folder}"]
    done = subprocess.run(
        [sys.executable, "-m", "experiments.train", *flags, "--epochs=2", "--seeds=0,1"],
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert (done.returncode, done.stderr) == (0, "")
    assert "\nEpoch 2: loss" in done.stdout and "\x1b" not in done.stdout
    (path,) = tmp_path.glob(f"runs/{model}-{dataset}-*/metrics.json")
    metrics = json.loads(path.read_text())
    assert metrics["cohort"]["patients"] == patients
    for name, spread in metrics["test"].items():
        assert f"{spread['mean']:.4f} ± {spread['std']:.4f}" in done.stdout
        assert all(0 <= value <= 1 for value in spread["per_seed"])
        assert name in metrics["reference"]["repeat"]
