"""`gs://` workdirs, against a stand-in for Cloud Storage. Nothing here reaches a network."""

import io
import pickle
import sys
from pathlib import Path

import fsspec
import pandas as pd
import pytest
from etils.epath import backend, gpath
from orbax.checkpoint._src.path import gcs_utils

import ehr_jax
from ehr_jax import registry
from ehr_jax.errors import UserError
from ehr_jax.storage import checkpoint, workdir
from ehr_jax.storage.files import locate
from ehr_jax.training import fit
from ehr_jax.training.observer import Observer
from experiments import compare, predict, study, train
from experiments.report import charts
from experiments.ui import cli
from tests.invented import hospital
from tests.tiny import TINY

FRAME, RUN = hospital(40), "gs://ward/a run"


class ObjectStore(fsspec.AbstractFileSystem):
    """Keeps objects as files, so that TensorStore can share them, but behaves as a bucket does.

    A folder exists only while it holds an object, an object appears when it is closed, and there
    are no renames, modes or times.
    """

    protocol, cachable = "gs", False

    def __init__(self, root):
        super().__init__()
        self.root = root

    def local(self, path):
        return self.root / self._strip_protocol(str(path))

    def ls(self, path, detail=True, **options):
        own = self.local(path)
        found = [own] if own.is_file() else filter(self._exists, own.glob("*"))
        entries = [self.info(str(entry.relative_to(self.root))) for entry in found]
        if not self._exists(own):
            raise FileNotFoundError(path)
        return entries if detail else [entry["name"] for entry in entries]

    def info(self, path, **options):
        own = self.local(path)
        if not self._exists(own):
            raise FileNotFoundError(path)
        kind = "file" if own.is_file() else "directory"
        return {"name": self._strip_protocol(path), "type": kind, "size": own.stat().st_size}

    def _exists(self, own):
        is_bucket = own.parent == self.root and own.exists()
        return is_bucket or own.is_file() or any(map(Path.is_file, own.rglob("*")))

    def _open(self, path, mode="rb", **options):
        own = self.local(path)

        class Upload(io.BytesIO):
            def close(self):
                if not self.closed:
                    own.parent.mkdir(parents=True, exist_ok=True)
                    own.write_bytes(self.getvalue())
                super().close()

        return {"rb": lambda: own.open("rb"), "wb": Upload}[mode]()

    def _rm(self, path):
        if not self.local(path).is_dir():
            self.local(path).unlink()


@pytest.fixture(autouse=True)
def store(tmp_path, monkeypatch):
    """Replaces every way that etils and Orbax have to reach Cloud Storage."""
    store = ObjectStore(tmp_path / "buckets")
    store.local("ward").mkdir(parents=True)
    for name in "gcsfs", "google.auth", "google.cloud.storage", "google.cloud.storage_control_v2":
        monkeypatch.setitem(sys.modules, name, None)
    monkeypatch.setattr(gpath, "_is_tf_installed", lambda: False)
    monkeypatch.setattr(backend.fsspec_backend, "_get_filesystem", lambda name: store)
    monkeypatch.setattr(gcs_utils, "_get_bucket_info", lambda name: gcs_utils._BucketInfo())
    monkeypatch.setattr(
        gcs_utils,
        "get_kvstore_for_gcs",
        lambda path: {"driver": "file", "path": str(store.local(path))},
    )
    monkeypatch.setattr(registry, "_registered", {})
    monkeypatch.setattr(charts, "render", lambda chart, kinds: dict.fromkeys(kinds, b""))
    ehr_jax.register(TINY)
    (tmp_path / "here").mkdir()
    monkeypatch.chdir(tmp_path / "here")
    FRAME.to_csv("events.csv", index=False)
    return store


def command(module, *flags):
    shared = ["--dataset=table", "--data_dir=events.csv", f"--workdir={RUN}"]
    cli.execute(module.define_flags, module.main, "", ["command", *shared, *flags])


def test_a_run_resumes_in_a_bucket_and_predicts_as_a_local_one(store, monkeypatch, capsys):
    class Interrupt(Observer):
        def saved(self, history):
            if history.epochs == 2:
                raise KeyboardInterrupt

    monkeypatch.setattr(fit, "CHECKPOINT_INTERVAL_S", 0)
    with pytest.raises(KeyboardInterrupt):
        ehr_jax.train("tiny", "events.csv", workdir=RUN, observer=Interrupt())
    store.pipe_file(f"{RUN}/checkpoints/3/facts/metadata", b"{")  # A save that was cut off.
    command(train, "--model=tiny")
    assert "Resuming after epoch 2" in capsys.readouterr().out
    assert [path.name for path in (locate(RUN) / checkpoint.FOLDER).iterdir()] == ["5"]
    command(predict, "--output=out.parquet")
    command(predict, "--explain", "--patients=p1")
    assert {path.name for path in Path().iterdir()} == {"events.csv", "out.parquet"}
    assert {"report.html", "tensorboard", "explained", *workdir.FILES} <= {
        path.name for path in store.local(RUN).iterdir()
    }
    local = ehr_jax.train("tiny", FRAME, workdir="local")
    pd.testing.assert_frame_equal(ehr_jax.load(RUN).scores, local.scores)
    found = pd.read_parquet("out.parquet")["probability"]
    pd.testing.assert_series_equal(found, local.predict(FRAME)["probability"])
    saved = (folder / workdir.PREDICTIONS for folder in (store.local(RUN), local.workdir))
    pd.testing.assert_frame_equal(*map(pd.read_parquet, saved))


def test_a_comparison_and_a_grid_share_a_bucket(store):
    command(compare, "--models=tiny", "--seeds=0")
    command(study, "--name=grid", "--model=tiny", "--grid=gain=0,1", "--seeds=0")
    compared, chosen = (
        pd.read_csv(store.local(f"{RUN}/report/{name}.csv"), index_col=0)["Jaccard"]
        for name in ("comparison", "grid-winner")
    )
    assert compared["tiny"] == chosen["gain=1"]
    assert [path.name for path in Path().iterdir()] == ["events.csv"]
    assert str(pickle.loads(pickle.dumps(locate(RUN)))) == RUN  # As a run's process receives it.


def test_a_bucket_refuses_a_second_process_and_any_other_run():
    with workdir.locked(locate(RUN)), pytest.raises(UserError, match="Another process"):
        ehr_jax.train("tiny", FRAME, workdir=RUN)
    with pytest.raises(UserError, match="non-finite"):
        ehr_jax.train("tiny", FRAME, workdir=RUN, settings={"gain": 1e38})
    with pytest.raises(UserError, match="different run: its gain"):
        ehr_jax.train("tiny", FRAME, workdir=RUN)


@pytest.mark.parametrize(
    ("folder", "message"),
    [
        ("gs://absent/run", "gs://absent does not exist"),
        ("gs://ward", "gs://BUCKET/FOLDER"),
        ("s3://ward/run", "gs://BUCKET/FOLDER"),
        (Path(RUN), "given as text"),
        (RUN, "no finished run"),
    ],
)
def test_a_wrong_address_gets_a_message(folder, message):
    with pytest.raises(UserError, match=message):
        ehr_jax.load(folder)


@pytest.mark.parametrize(
    ("error", "message"),
    [(ImportError(), "needs gcsfs"), (ValueError("No token"), "Cannot reach.*No token")],
)
def test_a_missing_or_failing_backend_gets_a_message(monkeypatch, error, message):
    def fail(name):
        raise error

    monkeypatch.setattr(backend.fsspec_backend, "_get_filesystem", fail)
    with pytest.raises(SystemExit, match=message):
        command(train, "--model=tiny")
