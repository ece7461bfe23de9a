"""Prints predictions for a person to read."""

import pandas as pd


def show_predictions(table: pd.DataFrame) -> None:
    """Prints each patient's labels, with the notes on them."""
    for patient_id, rows in table.groupby("patient_id", sort=False):
        print(f"\nPatient {printable(patient_id)}")
        for row in rows.to_dict("records"):
            if row["flag"]:
                print(f"  No prediction: {row['flag']}.")
                continue
            marks = "".join(f"  [{mark}]" for mark in ("recommended", "recurring") if row.get(mark))
            label = printable(f"{row['code']:<13} {row['name']}")
            print(f"{row['rank']:4} {row['probability']:7.1%}  {label}{marks}")
            for heading in "interactions", "because":
                for line in filter(None, row.get(heading, "").split(" | ")):
                    print(f"{'':16}{heading.removesuffix('s')}: {printable(line)}")


def printable(text: object) -> str:
    """Users' text without the control characters that a terminal would obey."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in str(text))
