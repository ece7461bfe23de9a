"""The event table: what every reader returns and all that later stages see."""

import dataclasses

import pandas as pd

KINDS = ("diagnosis", "procedure", "medication")
SPLITS = ("train", "validation", "test")
UNCODED_VISITS = "visits without any code"  # One of the reasons in `Coverage.skipped`.
_DRUGS_SHOWN = 8


@dataclasses.dataclass(frozen=True)
class Source:
    """Where records come from: a dataset's name and its files.

    >>> Source("mimic4", data_dir="/data/mimic-iv")
    Source(dataset='mimic4', data_dir='/data/mimic-iv', drug_map='')

    Attributes:
        dataset: The reader's name, such as `mimic4`.
        data_dir: The folder or file to read. Empty means `data/DATASET`.
        drug_map: A user's table from NDC, RxCUI or name to ATC. Empty means none.
    """

    dataset: str
    data_dir: str = ""
    drug_map: str = ""


@dataclasses.dataclass(frozen=True)
class Coverage:
    """What the source held, and what of it did not become events.

    Attributes:
        patients: Patients with a visit in the source.
        visits: Visits in the source, those without any code included.
        medication_rows: Drug rows in the source, mapped or not.
        mapped_medication_rows: Those that became events.
        unmapped_medication_rows: Those with no ATC code. The remainder are in `skipped`.
        unmapped_drugs: Rows of each of the commonest unmapped drugs, commonest first.
        skipped: Rows or visits left out for any other reason, by reason.
    """

    patients: int
    visits: int
    medication_rows: int = 0
    mapped_medication_rows: int = 0
    unmapped_medication_rows: int = 0
    unmapped_drugs: dict[str, int] = dataclasses.field(default_factory=dict)
    skipped: dict[str, int] = dataclasses.field(default_factory=dict)

    def summary(self) -> list[str]:
        """The coverage as plain lines to print."""
        lines = [f"Read {self.patients:,} patients and {self.visits:,} visits."]
        if tried := self.mapped_medication_rows + self.unmapped_medication_rows:
            share = self.mapped_medication_rows / tried
            lines.append(
                f"Mapped {self.mapped_medication_rows:,} of {tried:,} drug orders ({share:.1%})."
            )
        if self.unmapped_drugs:
            commonest = list(self.unmapped_drugs.items())[:_DRUGS_SHOWN]
            names = ", ".join(f"{name} ({rows:,})" for name, rows in commonest)
            lines.append(f"Commonest unmapped drugs, which --drug_map can add: {names}.")
        lines += [f"Left out {reason}: {count:,}." for reason, count in self.skipped.items()]
        return lines


@dataclasses.dataclass(frozen=True)
class Records:
    """A source's events, in no particular order, with their coverage.

    `events` always has these columns:

    - `patient_id`, `visit_id`: categorical strings. A visit belongs to one patient.
    - `time`: `datetime64[s]`, the visit's start, the same on all its rows.
    - `kind`: categorical, one of `KINDS`.
    - `code`: categorical string. ICD codes are upper case without dots; drugs are ATC codes.
    - `system`: categorical: `icd9`, `icd10`, `atc`, or another word for codes taken as they are.
    - `route`: categorical, `SYSTEMIC` or a local site such as `eye` for drugs, else missing.
    - `count`: `int32`, how many source rows the event stands for.

    No two rows share a visit, kind, code, system and route. These columns are present where the
    source has them, and may have missing values, except `split`:

    - `rank`: `Int16`, the code's place in its visit's list; the lowest, if it is listed twice.
    - `age`: `float32`, in years at the visit's start.
    - `sex`: categorical, `F` or `M`.
    - `year`: `Int16`, the visit's real calendar year, where times are shifted.
    - `split`: categorical, one of `SPLITS`, the same on all of a patient's rows.

    Two more tables have a visit's `patient_id`, `visit_id` and `time`. Each is None if empty:

    - `uncoded` has the visits without any event, with their `age` and `sex` if the source has them.
    - `unmapped` has a row for each visit and distinct drug order that could not be mapped, with its
      text as the categorical `order`. Orders on a local route and supplies are left out. Its visits
      are in `events` or in `uncoded`.
    """

    events: pd.DataFrame
    coverage: Coverage
    uncoded: pd.DataFrame | None = None
    unmapped: pd.DataFrame | None = None
