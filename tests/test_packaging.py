"""What an installed package holds and needs."""

import configparser
import re
import shutil
import subprocess
import sys
import tarfile
import zipfile
from importlib import metadata

from tests.manual import ROOT
from tests.test_imports import PACKAGES, imported_packages


def build(kind, folder):
    program = f"from setuptools import build_meta; build_meta.build_{kind}('dist')"
    done = subprocess.run([sys.executable, "-c", program], cwd=folder, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
    (built,) = (folder / "dist").iterdir()
    return built


def requirements(*extras):
    setup = configparser.ConfigParser()
    setup.read(ROOT / "setup.cfg")
    optional = setup["options.extras_require"]
    lists = setup["options"]["install_requires"], *(optional[name] for name in extras or optional)
    return " ".join(lists).split()


def canonical(requirement):
    return re.match(r"[\w-]+", requirement)[0].lower().replace("_", "-")


def test_a_wheel_from_the_sdist_holds_every_file_of_the_packages_and_no_patient_data(tmp_path):
    source = tmp_path / "source"
    for package in PACKAGES:
        shutil.copytree(ROOT / package, source / package, ignore=shutil.ignore_patterns("*.pyc"))
    expected = {str(path.relative_to(source)) for path in source.rglob("*") if path.is_file()}
    assert {name.rpartition(".")[2] for name in expected} >= {"py", "csv", "html"}
    for name in "setup.cfg", "pyproject.toml", "MANIFEST.in", "README.md", "LICENSE":
        shutil.copy(ROOT / name, source)
    for folder in "data/mimic4", "runs/first":
        (source / folder).mkdir(parents=True)
        (source / folder / "private.csv").touch()

    with tarfile.open(build("sdist", source)) as sdist:
        assert not [name for name in sdist.getnames() if "private" in name]
        sdist.extractall(tmp_path / "unpacked", filter="data")
    with zipfile.ZipFile(build("wheel", *(tmp_path / "unpacked").iterdir())) as wheel:
        names = wheel.namelist()
    assert {name for name in names if ".dist-info/" not in name} == expected
    assert [name for name in names if name.endswith("/LICENSE")]


def test_every_imported_library_is_a_dependency():
    files = [path for package in PACKAGES for path in (ROOT / package).rglob("*.py")]
    imported = {name for path in files for name in imported_packages(path)}
    libraries = imported - {*PACKAGES, *sys.stdlib_module_names}
    declared = {*map(canonical, requirements("molecules"))}
    providers = metadata.packages_distributions()
    assert "jax" in libraries
    assert {
        name for name in libraries if not declared & {*map(canonical, providers[name])}
    } == set()


def test_every_dependency_has_a_lower_bound():
    assert [requirement for requirement in requirements() if ">=" not in requirement] == []
