"""Finds the stay in which an event's time falls, for sources that do not name it.

Events and stays are frames with a `time`, and a `subject_id` that has the same categories in both.
"""

import numpy as np
import pandas as pd


def in_progress(events: pd.DataFrame, stays: pd.DataFrame) -> np.ndarray:
    """For each event, the position of a stay whose `time` and `end` enclose it, or -1.

    That is the last to start, or once that has ended, the earlier one that lasts longest.
    A stay with no `end` lasts until the next starts.
    """
    time = events["time"].to_numpy()
    found = nearest(events, stays, "backward")
    ended = time > time_at(stays["end"], found)
    if ended.any():
        by_subject = stays.sort_values("time", kind="stable").groupby("subject_id")
        outlasts = stays["end"] == by_subject["end"].cummax().reindex(stays.index)
        outer = nearest(events[ended], stays.assign(time=stays["time"].where(outlasts)), "backward")
        found[ended] = np.where(time[ended] <= time_at(stays["end"], outer), outer, -1)
    return found


def nearest(events: pd.DataFrame, marks: pd.DataFrame, direction: str) -> np.ndarray:
    """For each event, the position of its subject's nearest row of `marks`, or -1.

    `direction` is `backward` or `forward` in time, as in `pandas.merge_asof`.
    """
    if events.empty:
        return np.full(0, -1)

    def in_order(rows: pd.DataFrame, name: str) -> pd.DataFrame:
        keys = {"subject": rows["subject_id"].cat.codes.to_numpy(), "time": rows["time"].to_numpy()}
        return pd.DataFrame(keys | {name: np.arange(len(rows))}).dropna()

    pairs = pd.merge_asof(
        in_order(events, "event").sort_values("time"),
        in_order(marks, "mark").sort_values(["time", "mark"]),
        "time",
        by="subject",
        direction=direction,
    )
    found = np.full(len(events), -1)
    found[pairs["event"]] = pairs["mark"].fillna(-1)
    return found


def time_at(times: pd.Series, positions: np.ndarray) -> np.ndarray:
    """The times at these positions, with NaT where the position is -1."""
    return np.append(times.to_numpy(), np.datetime64("NaT", "s"))[positions]
