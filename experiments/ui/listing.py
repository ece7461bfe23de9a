"""Prints predictions for a person to read."""

import pandas as pd

from ehr_jax.prediction import NOTES
from ehr_jax.task import Task


def show_predictions(table: pd.DataFrame, task: Task) -> None:
    """Prints what the task leads with for each patient, and then the ranked labels."""
    for patient_id, own in table.groupby("patient_id", sort=False):
        rows = own.to_dict("records")
        summary = task.summary(rows)
        print(f"\nPatient {printable(patient_id)}: {printable(summary.title)}")
        for word, line in summary.lines:
            print(f"  {word:<9} {printable(line)}")
        if summary.lines and summary.ranked:
            print()
        for row in rows if summary.ranked else ():
            marks = [mark for mark in ("recommended", "withheld", "recurring") if row.get(mark)]
            label = printable(f"{row['code']:<13} {row['name']}")
            print(
                f"{row['rank']:4} {row['probability']:7.1%}  {label}", *(f" [{m}]" for m in marks)
            )
            # A stop has its reason above, and cautions on a drug that nobody proposes are noise.
            reason = {} if row.get("change") else {"withheld": NOTES["withheld"]}
            notes = NOTES if row.get("recommended") else reason
            for column, word in (notes | {"because": "because"}).items():
                for line in filter(None, row.get(column, "").split(" | ")):
                    print(f"{'':16}{word}: {printable(line)}")
    if checked_with := next(iter(table.get("checked_with", [])), ""):
        print(f"\nChecked with {printable(checked_with)}.")


def printable(text: object) -> str:
    """Users' text without the control characters that a terminal would obey."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in str(text))
