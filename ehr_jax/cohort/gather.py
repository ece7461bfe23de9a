"""Groups an event table's rows into visits."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from ehr_jax.cohort.visits import LOCAL_MEDICATION, ORDERS, RECIPROCAL_RANK, Visits, code_matrix
from ehr_jax.tabular.columns import Column
from ehr_jax.terminology.routes import SYSTEMIC

_UNRANKED = 2**20  # So far down that merged unranked codes still weigh next to nothing.


def gather_visits(events: pd.DataFrame, *, systemic_only: bool) -> tuple[Visits, np.ndarray]:
    """The visits, with every kind that the table allows, and the row of one event of each.

    Codes are named `system:code`, so ICD-9 and ICD-10 never collide. ATC codes stay bare.
    With `systemic_only`, drugs on a local route form a kind of their own.
    """
    # Reaching a DataFrame's column costs more than one patient's work on it, so it is done once.
    columns = {name: _unwrapped(series) for name, series in events.items()}
    visit_of_event = columns["visit_id"].codes
    some_event = np.full(len(columns["visit_id"].categories), -1, np.int32)
    some_event[visit_of_event] = np.arange(len(events), dtype=np.int32)
    row_of_visit = np.empty_like(some_event)
    some_event = some_event[some_event >= 0]
    patient_ids, visit_ids = (
        _texts(columns[name], some_event) for name in ("patient_id", "visit_id")
    )
    times = columns["time"].to_numpy()[some_event]
    # Ids only break ties, so that row order cannot matter; by length first, so that 9 < 10.
    order = np.lexsort((visit_ids, np.strings.str_len(visit_ids), times, patient_ids))
    some_event = some_event[order]
    row_of_visit[visit_of_event[some_event]] = np.arange(len(order))

    codes, channels, vocabularies = {}, {}, {}
    kinds = {kind: columns["kind"].holds(kind) for kind in columns["kind"].texts}
    if systemic_only:
        kinds[LOCAL_MEDICATION] = kinds["medication"] & ~columns["route"].holds(SYSTEMIC)
        kinds["medication"] ^= kinds[LOCAL_MEDICATION]
    for kind, chosen in kinds.items():
        places, vocabularies[kind] = _places(columns["system"], columns["code"], chosen)
        channel, values = _channel(columns, kind, chosen)
        entries = values, (row_of_visit[visit_of_event[chosen]], places)
        matrix = sparse.csr_array(entries, shape=(len(order), len(vocabularies[kind])))
        channels[kind] = {channel: matrix.data}
        codes[kind] = code_matrix(matrix.indices, np.diff(matrix.indptr), matrix.shape[1])
    patients, lengths = np.unique(patient_ids[order], return_counts=True)
    ages, sexes = np.full(len(order), np.nan, np.float32), np.full(len(order), "")
    if "age" in columns:
        ages = columns["age"].to_numpy(np.float32)[some_event]
    if "sex" in columns:
        sexes = _texts(columns["sex"], some_event)
    per_visit = visit_ids[order], times[order], ages, sexes
    return Visits(patients, lengths, *per_visit, codes, channels, vocabularies), some_event


def _unwrapped(series: pd.Series) -> Any:
    return Column.from_pandas(series) if isinstance(series.array, pd.Categorical) else series.array


def _texts(column: Column, rows: np.ndarray) -> np.ndarray:
    """The values of these rows, empty where missing."""
    return np.array([*column.texts, ""])[column.codes[rows]]


def _channel(columns: dict[str, Any], kind: str, chosen: np.ndarray) -> tuple[str, np.ndarray]:
    """The name of the kind's channel, and its value for each chosen event."""
    if kind in ("medication", LOCAL_MEDICATION):
        return ORDERS, np.asarray(columns["count"])[chosen]
    ranks = np.full(np.count_nonzero(chosen), _UNRANKED, np.float32)
    if "rank" in columns:
        ranks = columns["rank"][chosen].to_numpy(np.float32, na_value=_UNRANKED).clip(1)
    return RECIPROCAL_RANK, 1 / ranks


def _places(
    systems: Column, codes: Column, chosen: np.ndarray
) -> tuple[np.ndarray, tuple[str, ...]]:
    """The place of each chosen event's code in their vocabulary, and that vocabulary."""
    system_names, code_names = systems.texts, codes.texts
    pairs = codes.codes[chosen].astype(np.int32) * len(system_names) + systems.codes[chosen]
    present = np.zeros(len(code_names) * len(system_names), bool)
    present[pairs] = True
    names = []
    for code, system in zip(*np.divmod(np.flatnonzero(present), len(system_names)), strict=True):
        names.append(f"{system_names[system]}:{code_names[code]}".removeprefix("atc:"))
    return (np.cumsum(present, dtype=np.int32) - 1)[pairs], tuple(names)
