"""Turns new patients' drug scores into safe recommendations, and says what would change."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from csrec_jax import flags
from csrec_jax.safety import SafetyCheck
from csrec_jax.safety.history import falls_under
from csrec_jax.timeline import NEXT, current_entries
from ehr_jax.cohort.naming import cohort_names, known_ancestor
from ehr_jax.cohort.visits import code_columns, entry_rows
from ehr_jax.errors import UserError
from ehr_jax.metrics.labels import LabelSets
from ehr_jax.task import Advice, Cases, Summary
from ehr_jax.terminology.atc import is_atc
from ehr_jax.terminology.formulary import load_formulary
from ehr_jax.terminology.words import split_words

_NOTES = ("withheld", "cautions", "interactions")
# Indexed by 2 × whether the patient takes the drug, plus whether it is recommended.
_CHANGES = np.array(["", "start", "stop", "continue"], object)


class Request(NamedTuple):
    """A user's options.

    Attributes:
        avoid: Drug names or ATC codes to leave out.
        max_severity: The worst interaction to allow, or empty for the check's default.
        check: The safety check, or None if it is turned off.
    """

    avoid: tuple[str, ...]
    max_severity: str
    check: SafetyCheck | None


def advise(cases: Cases, wanted: LabelSets, request: Request) -> Advice:
    """The output columns, given the sets that the model would recommend."""
    record, labels, check = cases.record, cases.questions.labels, request.check
    avoided = [code for entry in request.avoid for code in _codes_to_avoid(entry, labels)]
    allowed = np.array([not falls_under(label, avoided) for label in labels])
    outside, answered = flags.outside(cases), np.isfinite(cases.scores[:, :1])
    outside = np.where(answered[:, 0], outside, "").tolist()  # The core flags those patients.
    inside = answered & (np.array(outside) == "")[:, None]
    recommended = wanted = wanted & allowed & inside
    notes = {column: np.full(wanted.shape, "", object) for column in _NOTES}
    label_of = _label_of_each_drug(cases)
    taken, said = _taken(cases, label_of), [outside, flags.unread(record)]
    if check:
        limits: dict[str, Any] = {"avoided": avoided, "max_severity": request.max_severity}
        review = check.review(record, record.last, labels, **limits)
        margins = np.where(wanted, cases.scores, -1)
        recommended = review.select(margins)
        notes = {
            column: np.where(answered, text, "")
            for column, text in review.notes(margins, recommended).items()
        }
        said.append(flags.ruled_out(cases, check, taken & (notes["withheld"] != ""), **limits))
    said.append(flags.unlabelled(cases, label_of))
    # Outside its cohort the model says nothing, but the rules can still stop a drug.
    taken &= inside | (notes["withheld"] != "")
    visit_ids = record.visit_ids[record.last].astype(object)
    columns = {
        "recommended": recommended,
        "change": _CHANGES[2 * taken + recommended],
        **{column: notes[column] for column in _NOTES},
        "visit_id": np.broadcast_to(visit_ids[:, None], wanted.shape),
        "checked_with": np.broadcast_to(
            np.array(check.source if check else "", object), wanted.shape
        ),
    }
    joined = [" | ".join(filter(None, own)) for own in zip(*said, strict=True)]
    return Advice(allowed, wanted | taken, columns, joined)


def summary(rows: Sequence[Mapping[str, Any]]) -> Summary:
    """One patient's flags, and then the drugs to stop, start and continue."""
    visit_id, flag = rows[0]["visit_id"], rows[0]["flag"]
    title = "Drugs for the next visit" if visit_id == NEXT else f"Drugs for visit {visit_id}"
    flag = f"{flags.OUTSIDE}: {flag}" if np.isnan(rows[0]["probability"]) else flag
    answered = not flag.startswith(flags.OUTSIDE)
    lines = [("Flag", f"{own[0].upper()}{own[1:]}.") for own in flag.split(" | ") if own]
    by_change = {change: [row for row in rows if row["change"] == change] for change in _CHANGES}
    for change in "stop", "start", "continue":
        lines += [(change.capitalize(), _reason(row)) for row in by_change[change]]
    if not answered:
        lines.append(("", "No recommendation is made."))
    elif any(row["withheld"] for row in by_change["stop"]) and not by_change["start"]:
        lines.append(("", "No replacement is chosen. The list shows which drugs the check allows."))
    elif not any(row["recommended"] for row in rows):
        lines.append(("", "No drug is recommended."))
    elif sum(row["probability"] < 0.5 for row in by_change["start"]) > 1:
        lines.append(("", "Starts with a chance under 50% are alternatives, not a combination."))
    return Summary(title, lines, answered)


def _reason(row: Mapping[str, Any]) -> str:
    why = row["withheld"].replace(" | ", "; ")
    why = f"withheld for {why}" if why else f"{row['probability']:.0%} likely to be prescribed"
    if row["change"] == "start" and row["cautions"]:
        why += ", with a caution below"
    return f"{row['name']} ({row['code']}), {why}".strip()


def _label_of_each_drug(cases: Cases) -> list[str | None]:
    names = cohort_names(cases.record.vocabularies["medication"], "medication", cases.config)
    return [name and known_ancestor(name, code_columns(cases.questions.labels)) for name in names]


def _taken(cases: Cases, label_of: Sequence[str | None]) -> LabelSets:
    """The labels among each patient's current drugs."""
    record, columns = cases.record, code_columns(cases.questions.labels)
    matrix, entries = record.codes["medication"], current_entries(record, cases.config)
    labels = np.array([columns.get(name, -1) for name in label_of], int)[matrix.indices[entries]]
    taken = np.zeros(cases.scores.shape, bool)
    taken[record.patient[entry_rows(matrix)[entries]][labels >= 0], labels[labels >= 0]] = True
    return taken


def _codes_to_avoid(entry: str, labels: Sequence[str]) -> list[str]:
    """Stricter than reading an order, where a misspelt word is passed over."""
    formulary, code = load_formulary(), entry.strip().upper()
    if is_atc(code) and any(known.startswith(code) for known in (*labels, *formulary.by_code)):
        return [code]
    if product := formulary.products.get(split_words(entry)):
        return [code for drug in product.ingredients for code in drug.codes.values()]
    raise UserError(
        f"Cannot avoid {entry!r}: it is neither a known drug nor a known ATC code. Give bare "
        "names, with commas between them."
    )
