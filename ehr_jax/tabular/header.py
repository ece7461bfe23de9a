"""Finds a table's header, and the wanted columns in it."""

import re
from collections.abc import Collection, Mapping, Sequence

from ehr_jax.errors import UserError

# The name of each wanted column, and the headers that it may have, best first.
type Columns = Mapping[str, Sequence[str]]

SEARCHED_ROWS = 50


def find(
    rows: Sequence[Sequence[str]], columns: Columns, required: Collection[str], origin: str
) -> tuple[int, dict[str, int]]:
    """Which of `rows` is the header, and the position in it of each column that it has."""
    if not any(cell.strip() for row in rows for cell in row):
        raise UserError(f"{origin} is empty.")
    found = [_positions(row, columns) for row in rows]
    best = max(range(len(rows)), key=lambda row: (len(found[row]), -row))
    absent = [name for name in (required if found[best] else columns) if name not in found[best]]
    if absent:
        shown = rows[best] if found[best] else max(rows, key=len)
        lacking = absent if found[best] or not required else list(required)
        expected = ", ".join(" or ".join(columns[name][:2]) for name in lacking)
        raise UserError(f"{origin} has no column {expected}. Found: {', '.join(shown)[:300]}")
    for positions in found[best].values():
        if len(positions) > 1:
            name = rows[best][positions[0]].strip()
            raise UserError(f"{origin} has {len(positions)} columns named {name!r}. Keep one.")
    return best, {name: positions[0] for name, positions in found[best].items()}


def _positions(row: Sequence[str], columns: Columns) -> dict[str, list[int]]:
    cells: dict[str, list[int]] = {}
    for position, cell in enumerate(row):
        cells.setdefault(_key(cell), []).append(position)
    found = {}
    for name, spellings in columns.items():
        present = [cells[key] for key in map(_key, spellings) if key in cells]
        if present:
            found[name] = present[0]
    return found


def _key(spelling: str) -> str:
    """`Patient ID`, `patient_id` and `PatientId` are one header."""
    return re.sub(r"[\W_]+", "", spelling.casefold())
