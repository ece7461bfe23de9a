"""`compare`, `study` and their report, with a model that trains in a moment."""

import copy
import csv
import dataclasses
import html
import io
import json
import os
import re
import shutil
import subprocess

import jax
import numpy as np
import pandas as pd
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import ehr_jax
from ehr_jax import registry
from ehr_jax.cohort import leaks
from ehr_jax.config.run import RunConfig
from ehr_jax.storage import workdir
from ehr_jax.training.trainer import Trainer
from experiments import compare, study, train
from experiments.report import charts, formats, sections, tables
from experiments.report.blocks import Chart, Table
from experiments.report.entries import Entry, Findings
from experiments.studies.isolation import attempt
from experiments.studies.plans import Planner
from experiments.ui import cli
from tests.invented import hospital
from tests.tiny import MARKUP, TINY

PAPERS = [f"--set={name}=false" for name in ("empty_targets", "other_medications", "order_counts")]


def fail(*arguments):
    raise RuntimeError("patient p17 is odd")


@pytest.fixture(scope="module", autouse=True)
def registered():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(registry, "_registered", {})
        ehr_jax.register(TINY)
        ehr_jax.register(dataclasses.replace(TINY, name="faulty", priors=fail))
        yield


@pytest.fixture(scope="module")
def frame():
    rows = hospital(420)
    number = rows["patient_id"].str[1:].astype(int)
    rows = rows.assign(sex=np.where(number % 2, "F", "M"), age=np.where(number % 40, 50, 90))
    unmapped = rows[:1].assign(kind="medication", system="name", code="Mrs Doe's own tonic")
    return pd.concat([rows, unmapped])


@pytest.fixture(scope="module")
def command(frame, tmp_path_factory):
    path = tmp_path_factory.mktemp("private-ward") / "events.parquet"
    frame.to_parquet(path)

    def run(module, folder, *flags):
        shared = ["--dataset=table", f"--data_dir={path}", f"--workdir={folder}", "--seeds=0,1"]
        cli.execute(module.define_flags, module.main, "", ["command", *shared, *flags])

    return run


@pytest.fixture(scope="module")
def folder(command, tmp_path_factory):
    """Every kind of study at once, with one model that fails."""
    folder = tmp_path_factory.mktemp("study")
    flags = "--name=paper,protocol,grid", "--model=tiny", "--models=faulty", "--grid=gain=0,1"
    with pytest.raises(SystemExit, match="faulty: RuntimeError: patient p17"):
        command(study, folder, *flags)
    return folder


@pytest.fixture
def no_training(monkeypatch):
    monkeypatch.setattr(Trainer, "start", fail)
    monkeypatch.setattr(charts, "render", lambda chart, kinds: dict.fromkeys(kinds, b""))


def table(folder, name):
    return pd.read_csv(folder / "report" / f"{name}.csv", index_col=0, dtype=str)


def visit_scores(folder):
    rows = pd.read_parquet(folder / "runs" / "tiny" / "predictions.parquet")
    sets = zip(map(set, rows["truth"]), map(set, rows["recommended_if_any"]), strict=True)
    return rows.assign(jaccard=[len(a & b) / len(a | b) for a, b in sets])


def test_scores_and_intervals_follow_from_the_predictions(folder):
    by_patient = visit_scores(folder).groupby(["patient_id", "seed"])["jaccard"].mean().unstack()
    seeds, patients = 100 * by_patient.mean(), by_patient.mean(axis=1)
    found = table(folder, "comparison")
    assert found.index[0] == "tiny" and {*found.index} == {"tiny", "repeat", "frequency"}
    assert found.loc["tiny", "Jaccard"] == f"{seeds.mean():.2f} ± {seeds.std(ddof=0):.2f}"
    low, high = json.loads(table(folder, "comparison-intervals").loc["tiny", "Jaccard"])
    assert low < seeds.mean() < high
    assert high - low == pytest.approx(400 * patients.sem(), rel=0.15)


def test_each_model_is_tested_against_the_best_other(folder):
    found = table(folder, "comparison-tests")
    assert found["Against"].to_dict() == {"tiny": "repeat", "repeat": "tiny", "frequency": "tiny"}
    assert found.loc["frequency", "p"] == "<0.001"
    assert "covers 12 tests" in (folder / "report" / "comparison-tests.md").read_text()


def test_subgroups_follow_from_the_predictions_and_small_ones_are_withheld(folder):
    rows = visit_scores(folder)
    groups = {
        ("sex", "female"): rows["patient_id"].str[1:].astype(int) % 2 == 1,
        ("earlier-visits", "0"): rows["visit_id"].str.endswith("x0"),
        ("earlier-visits", "3 to 4"): rows["visit_id"].str.endswith(("x3", "x4")),
    }
    for (by, name), inside in groups.items():
        patients = rows[inside].groupby("patient_id")["jaccard"].mean()
        found = table(folder, f"comparison-by-{by}")[name]
        assert found["tiny"] == f"{100 * patients.mean():.2f}"
        assert found["Patients"] == str(len(patients))
    assert 0 < rows["patient_id"].str[1:].astype(int).drop_duplicates().mod(40).eq(0).sum() < 11
    ages = [g for g in Entry.read("", folder / "runs" / "tiny").subgroups if g["by"] == "Age"]
    assert [(group["patients"], group["value"]) for group in ages] == [(None, None)] * 2


def test_the_report_names_no_patient_path_or_free_text(folder):
    files = [folder / "report.html", *(p for p in folder.glob("report/*") if p.suffix != ".pdf")]
    text = re.sub(r'base64,[^"]*', "", "".join(path.read_text() for path in files))
    assert "Doe" in (folder / "runs" / "tiny" / "metrics.json").read_text()
    assert not re.findall(r"\bp\d+\b|\bv\d+x\d|Doe|private-ward", text)
    assert "failed and are missing below: faulty" in text and "cannot rank models" in text
    assert (folder / "report" / "ablation-jaccard.pdf").read_bytes().startswith(b"%PDF")


def test_leaky_runs_are_marked_everywhere(folder):
    marked = [
        json.loads(path.read_text())["leak"] for path in folder.glob("runs/*LEAKY*/metrics.*")
    ]
    assert sorted(marked) == sorted(leaks.LEAKS)
    for path in [folder / "report.html", *folder.glob("report/*.[cmt]*")]:
        for line in path.read_text().splitlines():
            assert "LEAKY" in line or not any(leak in line for leak in leaks.LEAKS), path


def test_the_grid_equals_single_runs_and_only_its_winner_is_tested(folder):
    validation = table(folder, "grid")["Validation Jaccard"]
    assert list(validation.index) == ["gain=1", "gain=0"]
    singles = table(folder, "sensitivity-gain")["Validation Jaccard"]
    assert validation.to_dict() == singles.to_dict()
    assert list(table(folder, "grid-winner").index) == ["gain=1", "frequency", "repeat"]


def test_a_rerun_trains_nothing_and_refuses_other_settings(command, folder, no_training, tmp_path):
    again = shutil.copytree(folder, tmp_path / "moved")
    command(compare, again, "--models=tiny", *PAPERS)
    assert table(again, "comparison").equals(table(folder, "comparison"))
    command(study, again, "--name=grid", "--model=tiny", "--grid=gain=1,0", *PAPERS)
    with pytest.raises(SystemExit, match="different run: its gain"):
        command(compare, again, "--models=tiny", "--set=gain=2", *PAPERS)
    with pytest.raises(SystemExit, match="different run: its empty_targets"):
        command(compare, again, "--models=tiny")


def test_a_plain_comparison_leads_with_all_visits(command, tmp_path, monkeypatch):
    monkeypatch.setattr(charts, "render", lambda chart, kinds: dict.fromkeys(kinds, b""))
    command(compare, tmp_path, "--models=tiny")
    rows = pd.read_parquet(tmp_path / "runs" / "tiny" / "predictions.parquet")
    sets = zip(map(set, rows["truth"]), map(set, rows["recommended"]), strict=True)
    rows["jaccard"] = [len(a & b) / len(a | b) if a | b else 1 for a, b in sets]
    seeds = 100 * rows.groupby(["patient_id", "seed"])["jaccard"].mean().unstack().mean()
    found = table(tmp_path, "comparison").iloc[:, 0]
    assert found.name == "Jaccard, all visits"
    assert found["tiny"] == f"{seeds.mean():.2f} ± {seeds.std(ddof=0):.2f}"
    first = rows[rows["visit_id"].str.endswith("x0")].groupby("patient_id")["jaccard"].mean()
    assert (
        table(tmp_path, "comparison-by-earlier-visits")["0"]["tiny"] == f"{100 * first.mean():.2f}"
    )


def test_a_point_that_diverges_costs_the_grid_no_other(command, tmp_path, monkeypatch):
    monkeypatch.setattr(charts, "render", lambda chart, kinds: dict.fromkeys(kinds, b""))
    with pytest.raises(SystemExit, match=r"gain=1e\+38: .*non-finite"):
        command(study, tmp_path, "--name=grid", "--model=tiny", "--grid=gain=1e38,1")
    assert list(table(tmp_path, "grid").index) == ["gain=1"]


def test_train_writes_a_page_and_tensorboard_curves(command, folder, tmp_path):
    run = shutil.copytree(folder / "runs" / "tiny", tmp_path / "run")
    command(train, run, "--model=tiny", *PAPERS)
    assert table(folder, "comparison").loc["tiny", "Jaccard"] in (run / "report.html").read_text()
    events = EventAccumulator(str(run / "tensorboard" / "seed-1")).Reload()
    losses = [(event.step, event.value) for event in events.Scalars("loss")]
    expected = json.loads((run / "metrics.json").read_text())["curves"]["loss"][1]
    np.testing.assert_allclose(losses, [*enumerate(expected, 1)], rtol=1e-6)


def test_a_run_that_was_scored_under_other_rules_is_named(folder):
    entry = Entry.read("tiny", folder / "runs" / "tiny")
    older = dataclasses.replace(entry, label="old", metrics=entry.metrics | {"ddi_source": "0.2"})
    warning = sections.of_study(Findings("comparison", [entry, older])).warning
    assert warning == "Scored under other interaction rules than the rest: old."


def test_runs_on_other_patients_are_not_paired(folder):
    entry = Entry.read("tiny", folder / "runs" / "tiny")
    other = dataclasses.replace(entry, aggregates=entry.aggregates | {"test_patients_sha256": ""})
    found = tables.paired_tests("", [*entry.references, other])
    assert [row[0] for row in found.rows] == ["frequency", "repeat"]
    assert "cannot be paired" in found.caption


@pytest.mark.parametrize(
    ("changes", "patients", "shown"),
    [
        ({}, 46_520, True),
        ({}, 100, False),
        ({"dataset": "table"}, 46_520, False),
        ({"variant": "WO_S"}, 46_520, False),
        ({"leak": leaks.ID_ORDER}, 46_520, False),
    ],
)
def test_published_figures_stand_only_beside_full_mimic(folder, changes, patients, shown):
    entry = copy.deepcopy(Entry.read("csrec", folder / "runs" / "tiny"))
    entry.metrics.update({"model": "csrec", "dataset": "mimic3"} | changes)
    entry.metrics["coverage"]["patients"] = patients
    found = tables.scores("", "", [entry])
    cells = dict(zip(found.header, found.rows[0], strict=True))
    assert cells.get("Jaccard, published") == ("58.01" if shown else None)


def test_csv_escapes_formulas_but_not_negative_numbers():
    formulas, harmless = ["-1+1", "@A1", " +1", "\xa0=1", "\tA"], ["-7", "-0.25", "a=1", ""]
    made = Table("name", "", "", formulas, [harmless])
    header, row = csv.reader(io.StringIO(formats.as_csv(made)))
    assert (header, row) == ([f"'{cell}" for cell in formulas], harmless)


def test_text_stays_text_in_every_format():
    made = Table("name", "Title", "Caption", ["Model", "x"], [[MARKUP, "=1+1"]], {(0, 1)})
    assert list(csv.reader(io.StringIO(formats.as_csv(made))))[1] == [MARKUP, "'=1+1"]
    assert r"| \<b\>\$a\_{1}^2\$ \& 50% \\x \| \*y\* | **=1+1** |" in formats.as_markdown(made)
    assert (
        r"$<$b$>$\$a\_\{1\}\textasciicircum{}2\$ \& 50\% \textbackslash{}x $|$ {*}y{*} & \textbf"
    ) in formats.as_latex(made)
    broken_formula = Chart("name", "", lambda axes: axes.set_xlabel(r"$\x$"))
    assert rb"$\x$" in charts.render(broken_formula, ["svg"])["svg"]


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not on PATH")
def test_every_latex_table_compiles_and_a_long_cell_wraps(folder, tmp_path):
    names = Table("", "#1 at 5%", "--set=a_b", ["a_b", "#"], [["[x] & ~y", "é"], ["*", '"z"']])
    written = [path.read_text() for path in folder.glob("report/*.tex")]
    body = "\\clearpage\n".join([formats.as_latex(names), *written])
    preamble = r"\documentclass{article}\usepackage{booktabs,graphicx}\begin{document}"
    (tmp_path / "all.tex").write_text(preamble + body + r"\end{document}")
    environment = os.environ | {"TEXMFVAR": str(tmp_path)}
    compile_ = ["pdflatex", "-halt-on-error", "-interaction=batchmode", "all.tex"]
    subprocess.run(compile_, cwd=tmp_path, env=environment, check=True)
    assert f"({len(written) + 1} pages" in (tmp_path / "all.log").read_text()
    assert r"{lp{0.7\linewidth}}" in (folder / "report" / "settings.tex").read_text()


@pytest.mark.skipif(not shutil.which("chromium"), reason="chromium is not on PATH")
def test_the_page_loads_in_a_browser_wide_and_narrow(folder, tmp_path):
    """The page is alone in its folder, and a frame of each width measures it."""
    shutil.copy(folder / "report.html", tmp_path)
    (tmp_path / "frames.html").write_text(
        """<iframe src="report.html" width="1280"></iframe>
        <iframe src="report.html" width="360"></iframe><pre></pre>
        <script>onload = () => document.querySelector("pre").textContent = JSON.stringify(
          [0, 1].map(i => frames[i].document).map(page => ({
            overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
            clipped: [...page.querySelectorAll(".scroll")].some(s => s.scrollWidth > s.clientWidth),
            images: [...page.images].map(image => image.naturalWidth > 0),
            sections: [...page.querySelectorAll("h2")].map(heading => heading.textContent),
            rows: [...page.querySelectorAll("#ablation tbody th")].map(cell => cell.textContent),
          })))</script>"""
    )
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking"
    flags += " disable-component-update disable-sync allow-file-access-from-files dump-dom"
    flags += " no-sandbox" if hasattr(os, "geteuid") and os.geteuid() == 0 else ""
    arguments = [f"--{flag}" for flag in (*flags.split(), f"user-data-dir={tmp_path / 'profile'}")]
    dom = subprocess.check_output(
        ["chromium", *arguments, (tmp_path / "frames.html").as_uri()], text=True, timeout=120
    )
    wide, narrow = json.loads(html.unescape(re.search("<pre>(.*)</pre>", dom)[1]))
    assert (wide.pop("clipped"), narrow.pop("clipped")) == (False, True)  # Tables scroll alone.
    assert wide == narrow and wide["overflow"] == 0
    assert wide["images"] == [True] * len(list(folder.glob("report/*.pdf")))
    assert wide["rows"] == ["tiny", f"tiny w/o-{MARKUP}", "frequency", "repeat"]
    assert wide["sections"][:3] == ["Comparison", "Ablation", "Sensitivity to gain"]


def planned(names, settings=None, **options):
    shared = cli.Options(ehr_jax.Source("mimic4"), [0], "", settings or {})
    return Planner(shared, "", **options).plan(names).studies


def test_the_paper_study_alone_runs_under_the_papers_protocol():
    def protocols(name, settings=None):
        studies = planned([name], settings, model="csrec")
        cohorts = (job.config.cohort for found in studies for job in found.jobs)
        return {(own.empty_targets, own.other_medications, own.order_counts) for own in cohorts}

    assert protocols("paper") == {(False, False, False)}
    assert protocols("paper", {"order_counts": "true"}) == {(False, False, True)}
    assert protocols("ablation") == protocols("comparison") == {(True, True, True)}


def test_a_setting_goes_to_the_models_that_have_it_but_never_undoes_a_variant():
    (found,) = planned(["comparison"], {"heads": "2", "gain": "3"}, models="tiny,csrec")
    assert (found.jobs[0].config.model.gain, found.jobs[1].config.model.heads) == (3, 2)
    (found,) = planned(["ablation"], {"layers": "3"}, model="shgt")
    layers = {job.folder: job.config.model.layers for job in found.jobs}
    assert (layers["shgt"], layers["shgt-w-o-S"], layers["shgt-w-o-T"]) == (3, 3, 0)


@pytest.mark.parametrize(
    ("model", "keys"),
    [
        ("shgt", ["layers", "alpha"]),
        ("csrec", ["heads", "ddi_weight", "min_prescriptions", "atc_length"]),
        ("csrec_plus", ["target_ddi"]),
    ],
)
def test_each_sweep_changes_its_setting_alone(model, keys):
    base = RunConfig.create(model, ehr_jax.Source("mimic4")).settings
    for key, found in zip(keys, planned(["sensitivity"], model=model), strict=True):
        changed = {k for job in found.jobs for k, v in job.config.settings.items() if v != base[k]}
        assert changed == {key} and len({job.folder for job in found.jobs}) > 2


@pytest.mark.parametrize(
    ("module", "flags", "message"),
    [
        (compare, "", "Give --task"),
        (compare, "--task=drugs", "Unknown task"),
        (compare, "--models=csrek", "Did you mean 'csrec'"),
        (compare, "--models=csrec,shgt", "same task"),
        (compare, "--models=tiny --set=heads=2", "Unknown setting 'heads'"),
        (compare, "--models=tiny,csrec --set=heads=0", "csrec: The setting heads"),
        (compare, "--models=tiny --data_dir=absent", "absent"),
        (study, "--model=tiny --name=ablate", "Did you mean 'ablation'"),
        (study, "--model=tiny --name=sensitivity", "what to sweep"),
        (study, "--model=tiny --name=grid", "Give the grid"),
        (study, "--model=tiny --name=grid --grid=gain=", "with its values"),
        (study, "--model=tiny --name=grid --grid=gain=1,x", "must be a number"),
        (study, "--model=tiny --name=grid --grid=split_seed=0,1", "changes the cohort"),
        (study, "--model=tiny --name=ablation --grid=gain=1", "--grid is for"),
        (study, "--model=repeat --task=diagnosis --name=ablation", "no variants"),
        (train, "--model=tiny --set=leak=x", "Unknown setting 'leak'"),
        (train, "--model=tiny --smiles_file=x.csv", "Unknown setting 'smiles_file'"),
    ],
)
def test_a_mistake_exits_with_a_message_and_leaves_nothing(
    command, module, flags, message, tmp_path
):
    with pytest.raises(SystemExit, match=message):
        command(module, tmp_path / "out", *flags.split())
    assert not list(tmp_path.iterdir())


def test_a_study_refuses_a_second_process_and_several_hosts(command, tmp_path, monkeypatch):
    with workdir.locked(tmp_path), pytest.raises(SystemExit, match="Another process"):
        command(compare, tmp_path, "--models=tiny")
    monkeypatch.setattr(jax, "process_count", lambda: 2)
    with pytest.raises(SystemExit, match="run on one host"):
        command(compare, tmp_path, "--models=tiny")
    assert not list(tmp_path.glob("[!.]*"))


def die(config):
    os._exit(9)


def test_a_run_whose_process_dies_is_only_a_failure():
    assert (
        "process ended with code 9"
        in attempt(die, RunConfig.create("csrec", ehr_jax.Source("table"))).error
    )
