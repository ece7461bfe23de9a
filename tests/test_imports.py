"""Importing does no harm. `lint-imports` checks which way imports point."""

import ast
import subprocess
import sys

PACKAGES = ("ehr_jax", "shgt_jax", "csrec_jax", "experiments")


def imported_packages(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield (node.module or "").partition(".")[0]


def test_each_stage_has_a_folder(pytestconfig):
    assert len(list((pytestconfig.rootpath / "ehr_jax").glob("*.py"))) <= 8


def test_importing_has_no_side_effects(tmp_path):
    program = (
        "import logging, sys, ehr_jax; assert 'jax' not in sys.modules; ehr_jax.train;"
        "from jax._src import xla_bridge; assert not xla_bridge.backends_are_initialized();"
        "assert not logging.root.handlers"
    )
    environment = {"HOME": str(tmp_path)}
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, env=environment, check=True)
    assert not list(tmp_path.iterdir())
