"""Makes visits from admissions and discharges, since MEDS has none, and puts events in them."""

import numpy as np
import pandas as pd

from ehr_jax.errors import UserError
from ehr_jax.readers.timeline import in_progress, nearest, time_at


def find_stays(rows: pd.DataFrame, origin: str) -> pd.DataFrame:
    """The admissions, each with a `visit_id` and an `end`, which is NaT if unknown."""
    admissions, discharges = (
        _numbered(rows[(rows["role"] == role) & rows["time"].notna()])
        for role in ("admission", "discharge")
    )
    if admissions.empty:
        raise UserError(
            f"{origin} has no HOSPITAL_ADMISSION events, from which visits are made. "
            "For MEDS data with other codes, write an event table and use --dataset=table."
        )
    ends = discharges.rename(columns={"time": "end"})
    by_id = ends.groupby("hadm_id")["end"].max().reindex(admissions["hadm_id"]).to_numpy()
    # The nth discharge ends the nth stay, even one that is stamped before its admission.
    in_turn = admissions.merge(ends, "left", ["subject_id", "turn", "turns"])["end"].to_numpy()
    following = time_at(discharges["time"], nearest(admissions, discharges, "forward"))
    made_up = admissions["subject_id"].astype("str") + "-" + (admissions["turn"] + 1).astype("str")
    return admissions[["subject_id", "hadm_id", "time"]].assign(
        visit_id=admissions["hadm_id"].astype("str").fillna(made_up).astype("category"),
        end=pd.Series(by_id).fillna(pd.Series(in_turn)).fillna(pd.Series(following)),
    )


def visit_ids(events: pd.DataFrame, stays: pd.DataFrame) -> pd.Series:
    """Each event's visit: the one that it names, or else the one in which its time falls."""
    time = events["time"].to_numpy()
    billed = (events["role"] != "medication").to_numpy()
    current = in_progress(events, stays)
    ending, coming = np.full((2, len(events)), -1)
    ending[billed] = nearest(events[billed], stays.assign(time=stays["end"]), "forward")
    coming[current < 0] = nearest(events[current < 0], stays, "forward")
    coming_day = time_at(stays["time"], coming).astype("datetime64[D]")
    rules = [
        # Billing codes may carry their stay's discharge time, at which the next may have begun.
        (time_at(stays["end"], ending) == time, ending),
        (current >= 0, current),
        # Procedures may carry only a date, and drugs may start in the emergency department.
        (coming_day == time.astype("datetime64[D]"), coming),
    ]
    stay = np.select([holds for holds, _ in rules], [found for _, found in rules], default=-1)
    ids = stays["visit_id"].array.take(stay, allow_fill=True)
    names_one = events["hadm_id"].notna().to_numpy() & stays["hadm_id"].notna().any()
    ids[names_one] = events["hadm_id"][names_one].cat.set_categories(ids.categories).array
    return pd.Series(ids, events.index, name="hadm_id")


def _numbered(rows: pd.DataFrame) -> pd.DataFrame:
    rows = rows[["subject_id", "hadm_id", "time"]].drop_duplicates()
    rows = rows.sort_values("time", ignore_index=True)
    by_subject = rows.groupby("subject_id")["time"]
    return rows.assign(turn=by_subject.cumcount(), turns=by_subject.transform("size"))
