"""The docs' commands parse, their examples run, and their links and names lead somewhere."""

import configparser
import importlib
import json
import re
import shutil
import subprocess
import sys
import textwrap

import pytest
from absl import flags

from ehr_jax.config.run import RunConfig
from ehr_jax.datasets.download import RELEASES
from ehr_jax.readers import DATASETS
from ehr_jax.readers.records import Source
from ehr_jax.registry import models
from ehr_jax.synthetic import write_hospital
from experiments.ui import cli, usage
from tests import manual
from tests.manual import PAGES, ROOT

each_page = pytest.mark.parametrize("page", PAGES, ids=manual.name)
# What makes a command small. A flag that is given twice takes its last value.
SMALL_DATA = ["--dataset=mimic4", "--data_dir=hospital"]
SMALL_RUN = [*SMALL_DATA, "--epochs=1", "--seeds=0"]
SMALL = {
    "synthesize": ["--patients=60", "--output=invented"],
    "prepare": [*SMALL_DATA, "--output=events.parquet"],
    "train": [*SMALL_RUN, "--workdir=run", "--model=csrec", "--set=graphs="],
    "predict": ["--workdir=run"],
    "evaluate": [*SMALL_DATA, "--workdir=run", "--output=elsewhere.json"],
    "compare": [*SMALL_RUN, "--workdir=compared", "--task=medication", "--models=repeat"],
}
SHRINK_TRAINING = """
import ehr_jax
def small_train(*arguments, train=ehr_jax.train, settings=None, **options):
    return train(*arguments, settings={**(settings or {}), **small}, **options)
ehr_jax.train = small_train
small = {"max_patients": 500}
"""


@pytest.fixture
def checkout(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "data" / "examples", tmp_path / "data" / "examples")
    monkeypatch.chdir(tmp_path)
    return tmp_path


def check_without_running(module_name, arguments, monkeypatch):
    try:
        module = importlib.import_module(module_name)
    except ModuleNotFoundError as error:
        if error.name != "torch":
            raise
        module = None
    if not hasattr(module, "define_flags"):  # Such a benchmark's flags are in its source, at least.
        source = (ROOT / f"{module_name.replace('.', '/')}.py").read_text()
        source += '"dataset" "data_dir" "drug_map"' * ("define_source_flags" in source)
        assert all(f'{word[2:].partition("=")[0]}"' in source for word in arguments)
        return
    given = flags.FlagValues()
    module.define_flags(given)
    if "--help" in arguments:
        return
    usage.parse(given, arguments)
    command = module_name.removeprefix("experiments.")
    if "dataset" in given:
        assert given.dataset in (RELEASES if command == "download" else DATASETS)
    if command == "train":
        source, seeds, _, settings = cli.options(given)
        options = {"task": given.task, "variant": given.variant, "settings": settings}
        RunConfig.create(given.model, source, seeds=seeds, **options)
    elif command in ("compare", "study"):
        plans, given.workdir = [], ""
        monkeypatch.setattr(module, "conduct", lambda plan, *others: plans.append(plan))
        module.main(given)
        assert plans[0].studies and not plans[0].broken


@each_page
def test_commands_have_known_flags_and_names(page, monkeypatch):
    for module_name, arguments in manual.commands(page):
        print(module_name, *arguments)
        check_without_running(module_name, arguments, monkeypatch)

    setup = configparser.ConfigParser()
    setup.read(ROOT / "setup.cfg")
    targets = re.findall(r"^(\w+):", (ROOT / "Makefile").read_text(), re.MULTILINE)
    for words in manual.shell_lines(page):
        if words[:1] == ["make"]:
            assert {word for word in words[1:] if "=" not in word} <= {*targets}
        for extras in re.findall(r"(?:\.|ehr-jax)\[([\w,]+)\]", " ".join(words)):
            assert {*extras.split(",")} <= {*setup["options.extras_require"]}


@pytest.mark.parametrize("command", cli.COMMANDS)
def test_the_examples_in_help_are_right(command, monkeypatch):
    description = importlib.import_module(f"experiments.{command}").__doc__
    examples = [line.split() for line in re.findall(r"^  ehr-jax (.*)", description, re.MULTILINE)]
    assert examples[0][0] == command
    for name, *arguments in examples:
        check_without_running(f"experiments.{name}", arguments, monkeypatch)


def test_the_first_example_of_each_main_command_runs(checkout, capsys):
    write_hospital(checkout / "hospital", 150)
    examples = [
        (module_name, arguments)
        for page in (ROOT / "README.md", ROOT / "docs" / "commands.md")
        for module_name, arguments in manual.commands(page)
        if manual.stays_on_this_machine(" ".join(arguments)) and "--help" not in arguments
    ]
    for command, small in SMALL.items():
        module = importlib.import_module(f"experiments.{command}")
        arguments = next(arguments for name, arguments in examples if name == module.__name__)
        cli.execute(module.define_flags, module.main, "", [command, *arguments, *small])

    printed = "".join(capsys.readouterr())
    assert "Patient cleo" in printed
    assert not re.search(r"[\x1b\r]", printed)
    assert json.loads((checkout / "elsewhere.json").read_text())["trained_on"] == "mimic4"
    for made in "invented/hosp", "events.parquet", "run/report.html", "compared/report.html":
        assert (checkout / made).exists()


def test_python_examples_run(checkout):
    """Each page has its own variables. Only the API's page trains for long enough to learn."""
    api, program = ROOT / "docs" / "python.md", [SHRINK_TRAINING]
    needs_data = re.compile("|".join(f'"{name}"' for name in {*DATASETS} - {"synthetic", "table"}))
    for page in [api, *(page for page in PAGES if page != api)]:
        runnable = []
        for block in map(textwrap.dedent, manual.blocks(page, "python")):
            compile(block, page, "exec")
            if manual.stays_on_this_machine(block) and not needs_data.search(block):
                runnable.append(block)
        code = "\n".join(runnable)
        program.append(f"exec(compile({code!r}, {manual.name(page)!r}, 'exec'), scope := {{}})")
        if page == api:
            program += [
                "jaccard = scope['mine'].scores.loc['jaccard']",
                "assert jaccard['mean'] > jaccard['frequency']",
                "small = {'max_patients': 60, 'epochs': 1}",
            ]
    command = [sys.executable, "-W", "error::UserWarning", "-c", "\n".join(program)]
    subprocess.run(command, check=True)


@each_page
def test_links_lead_somewhere(page):
    broken = []
    for link in manual.links(page):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in manual.anchors(target)):
            broken.append(link)
    assert broken == []


@each_page
def test_the_files_and_definitions_that_are_named_exist(page):
    folders = "ehr_jax|shgt_jax|csrec_jax|experiments|benchmarks|tests"
    named = re.findall(rf"`((?:{folders})/[a-z0-9_./-]*)(?::([\w.]+))?`", manual.prose(page))
    missing = []
    for path, definition in named if page.name != "CHANGELOG.md" else []:
        file = ROOT / path
        patterns = [rf"(def|class) {name}\b" for name in definition.split(".") if name]
        if not (file.exists() and all(re.search(own, file.read_text()) for own in patterns)):
            missing.append((path, definition))
    assert missing == []


def test_every_setting_and_flag_is_documented():
    text = "".join(page.read_text() for page in PAGES)
    configs = [RunConfig.create(name, Source("table"), task=task) for task, name in models()]
    settings = {key for config in configs for key in config.settings}
    assert {key for key in settings if f"`{key}`" not in text} == set()
    for command in cli.COMMANDS:
        defined = flags.FlagValues()
        importlib.import_module(f"experiments.{command}").define_flags(defined)
        assert [name for name in defined if not re.search(rf"--{name}\b", text)] == []
