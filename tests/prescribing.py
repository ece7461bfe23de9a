"""A drug run that trains in a moment, and short ways to ask it about new patients."""

import html.parser

import pandas as pd

import ehr_jax
from experiments.ui import cli
from tests.invented import clinic, patient

COMMON = ["4019", "25000", "2724"]  # Hypertension, and two diagnoses that no rule is about.
LISINOPRIL, LOSARTAN, METOPROLOL, AMLODIPINE = "C09AA03", "C09CA01", "C07AB02", "C08CA01"
VERAPAMIL, PROPRANOLOL, LITHIUM, METFORMIN = "C08DA01", "C07AA05", "N05AN01", "A10BA02"


def repeat_run(folder, age=60, **options):
    """`repeat`, whose answer is the drugs that it is shown, on patients of this age."""
    rarer = [*COMMON, AMLODIPINE, VERAPAMIL, PROPRANOLOL]
    frame = pd.concat([clinic(), *(patient(rarer, rarer, name=f"r{i}") for i in range(6))])
    return ehr_jax.train(
        "repeat", frame.assign(age=age), task="medication", workdir=folder, **options
    )


def eager(workdir):
    """The run with a threshold of zero. It wants every drug, so only the limits decide the set."""
    run = ehr_jax.load(workdir)
    run.checkpoint.ensemble.decoder["threshold"] = 0
    return run


def answer(run, *visits, **options):
    """One patient's rows for every label, by code."""
    return run.predict(patient(*visits), top_k=len(run.labels), **options).set_index("code")


def marked(table, column):
    """The value of a column for each code that has one."""
    return {code: value for code, value in table[column].items() if value}


def command(module, *flags):
    cli.execute(module.define_flags, module.main, "", ["command", *map(str, flags)])


class Page(html.parser.HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.text = set(), ""
        self.feed(path.read_text())

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)

    def handle_data(self, data):
        self.text += data
