"""Downloads, always from a loopback server named as the mirror."""

import dataclasses
import gzip
import hashlib
import http.server
import io
import threading
import zipfile

import pytest

import experiments.download
from ehr_jax.datasets.download import RELEASES, Release, download
from ehr_jax.errors import UserError
from experiments.ui import cli
from tests.readers.samples import read
from tests.readers.test_meps import SURVEY, write_file

FILES = {"LICENSE.txt": b"Free to use.\n", "hosp/visits.csv": b"visit\n" + b"1\n" * 5000}


@dataclasses.dataclass
class Mirror:
    url: str = ""
    files: dict = dataclasses.field(default_factory=dict)
    cut: set = dataclasses.field(default_factory=set)
    requested: list = dataclasses.field(default_factory=list)


@pytest.fixture
def mirror(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    state = Mirror()

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            name = self.path.removeprefix("/copy/")
            state.requested.append(name)
            if name not in state.files:
                self.send_error(404)
                return
            body = state.files[name]
            self.send_response(200)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body[: len(body) // 2] if name in state.cut else body)

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        state.url = f"http://127.0.0.1:{server.server_port}/copy"
        yield state
        server.shutdown()


@pytest.fixture
def toy_releases(monkeypatch, mirror):
    checksums = {name: hashlib.sha256(body).hexdigest() for name, body in FILES.items()}
    licence = {"LICENSE.txt": checksums["LICENSE.txt"]}
    publisher = mirror.url.replace("copy", "publisher")
    monkeypatch.setitem(RELEASES, "loose", Release(publisher, checksums))
    monkeypatch.setitem(RELEASES, "zipped", Release(publisher, licence, archive="toy.zip"))
    mirror.files.update(FILES)


def zipped(files):
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        for name, body in files.items():
            archive.writestr(name, body)
    return packed.getvalue()


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


def run_command(*flags):
    cli.execute(
        experiments.download.define_flags, experiments.download.main, "", ["download", *flags]
    )


@pytest.mark.usefixtures("toy_releases")
class TestToyRelease:
    def test_files_arrive_in_the_publishers_layout_once(self, mirror, tmp_path):
        assert download("loose", tmp_path, mirror.url + "/") == list(FILES)
        assert download("loose", tmp_path, mirror.url) == []
        assert contents(tmp_path) == FILES
        assert mirror.requested == list(FILES)

    @pytest.mark.parametrize(
        ("fault", "message"),
        [
            (lambda mirror, name: mirror.files.update({name: b"other"}), "wrong checksum"),
            (lambda mirror, name: mirror.cut.add(name), "Could not fetch"),
            (lambda mirror, name: mirror.files.pop(name), "404"),
        ],
        ids=["corrupt", "cut", "missing"],
    )
    def test_a_failure_leaves_no_part_and_the_next_run_fetches_the_rest(
        self, mirror, tmp_path, fault, message
    ):
        fault(mirror, "hosp/visits.csv")
        with pytest.raises(UserError, match=message) as raised:
            download("loose", tmp_path, mirror.url)
        assert f"{mirror.url}/hosp/visits.csv" in str(raised.value)
        assert list(contents(tmp_path)) == ["LICENSE.txt"]

        mirror.files.update(FILES)
        mirror.cut.clear()
        assert download("loose", tmp_path, mirror.url) == ["hosp/visits.csv"]
        assert contents(tmp_path) == FILES

    def test_a_users_own_file_is_never_replaced(self, mirror, tmp_path):
        (tmp_path / "hosp").mkdir()
        (tmp_path / "hosp/visits.csv").write_bytes(b"the full release")
        with pytest.raises(UserError, match=r"visits\.csv exists and differs"):
            download("loose", tmp_path, mirror.url)
        assert contents(tmp_path) == {"hosp/visits.csv": b"the full release"}

    @pytest.mark.parametrize("inner_folder", ["", "toy/"])
    def test_only_the_wanted_file_is_unpacked(self, mirror, tmp_path, inner_folder):
        mirror.files["toy.zip"] = zipped({inner_folder + name: FILES[name] for name in FILES})
        download("zipped", tmp_path, mirror.url)
        assert contents(tmp_path) == {"LICENSE.txt": FILES["LICENSE.txt"]}

    @pytest.mark.parametrize(
        ("body", "message"),
        [
            (b"<html>Sign in</html>", "not a zip file"),
            (zipped({"other.txt": b""}), "holds no LICENSE.txt"),
            (zipped({"LICENSE.txt": b"other"}), "wrong checksum"),
        ],
        ids=["web page", "other files", "other content"],
    )
    def test_a_bad_zip_leaves_nothing(self, mirror, tmp_path, body, message):
        mirror.files["toy.zip"] = body
        with pytest.raises(UserError, match=message):
            download("zipped", tmp_path, mirror.url)
        assert contents(tmp_path) == {}

    def test_the_command_fills_the_data_folder(self, mirror, tmp_path, monkeypatch):
        monkeypatch.chdir(tmp_path)
        run_command("--dataset=loose", f"--mirror={mirror.url}")
        assert contents(tmp_path / "data/loose") == FILES


@pytest.mark.parametrize(
    ("dataset", "message"),
    [
        ("mimic3", "credentials.*--dataset=mimic3_demo"),
        ("mimic4", "credentials.*--dataset=mimic4_demo"),
        ("diabetes", "Did you mean 'diabetes130'"),
    ],
)
def test_other_datasets_get_advice(mirror, tmp_path, dataset, message):
    with pytest.raises(SystemExit, match=message):
        run_command(f"--dataset={dataset}", f"--data_dir={tmp_path}", f"--mirror={mirror.url}")
    assert mirror.requested == []


@pytest.mark.parametrize("dataset", ["mimic3_demo", "mimic4_demo"])
def test_the_real_demos_pass_their_checksums(open_data, mirror, tmp_path, dataset):
    mirror.files.update(contents(open_data / dataset))
    assert len(download(dataset, tmp_path, mirror.url)) == 6
    assert contents(tmp_path).items() <= mirror.files.items()


def test_the_real_diabetes_table_passes_its_checksum(open_data, mirror, tmp_path):
    table = gzip.decompress((open_data / "diabetes130/diabetic_data.csv.gz").read_bytes())
    mirror.files[RELEASES["diabetes130"].archive] = zipped({"diabetic_data.csv": table})
    download("diabetes130", tmp_path, mirror.url)
    assert contents(tmp_path) == {"diabetic_data.csv": table}


class TestMeps:
    @pytest.fixture
    def folder(self, mirror, tmp_path):
        """An empty folder, and a mirror that has 2023's files under each year's names."""
        bodies = [write_file(tmp_path, name).read_bytes() for name in list(SURVEY)[-3:]]
        mirror.files.update(zip(RELEASES["meps"].checksums, bodies * 7, strict=True))
        return tmp_path / "meps"

    def test_seven_years_arrive_once_with_the_terms(self, mirror, folder, capsys):
        for _ in range(2):
            run_command("--dataset=meps", f"--data_dir={folder}", f"--mirror={mirror.url}")
            assert "statistical reporting and analysis only" in capsys.readouterr().out
        assert contents(folder) == mirror.files
        assert len(mirror.requested) == 21 and "h220a/h220adta.zip" in mirror.requested
        assert read("meps", folder).events["time"].dt.year.unique().tolist() == [*range(2017, 2024)]

    @pytest.mark.parametrize(
        ("damage", "message"),
        [
            (lambda body: b"<html>Sign in</html>", "not a zip file"),
            (lambda body: body[:-30], "not a zip file"),
            (lambda body: body[:100] + bytes(8) + body[108:], "damaged"),
            (lambda body: zipped({"h199.ssp": b""}), "should hold one Stata file"),
            (lambda body: zipped({"h199.dta": b"other"}), "cannot be read as Stata"),
        ],
        ids=["web page", "cut", "corrupt", "other format", "other content"],
    )
    def test_a_bad_file_is_not_kept_and_an_existing_one_is_not_replaced(
        self, mirror, folder, damage, message
    ):
        name = "h199/h199dta.zip"
        bad = mirror.files[name] = damage(mirror.files[name])
        with pytest.raises(UserError, match=f"{mirror.url}/{name}.*{message}"):
            download("meps", folder, mirror.url)
        assert list(contents(folder)) == ["h201/h201dta.zip"]

        (folder / name).write_bytes(bad)
        with pytest.raises(UserError, match=f"{message}.*Delete it"):
            download("meps", folder, mirror.url)
        assert (folder / name).read_bytes() == bad
