"""Brings what earlier releases stored up to today's format, one version at a time.

A new setting needs a value here: the one that keeps an older run as it was.
"""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from ehr_jax.errors import UserError

type Document = dict[str, Any]


class Migration(NamedTuple):
    """From one format to the next: for a run's config, and for the rest of its checkpoint."""

    config: Callable[[Document], Document]
    facts: Callable[[Document], Document]


def _config_from_1(config: Document) -> Document:
    """Format 1 trained on visits with a drug alone, and read neither other drugs nor counts."""
    added: Document = dict.fromkeys(["empty_targets", "other_medications", "order_counts"], False)
    added["max_other_medications"] = 300
    if config["model"] == "csrec_plus":
        added["turnover"] = False
    return config | {"settings": config["settings"] | added}


def _facts_from_1(facts: Document) -> Document:
    """The interactions become the task's knowledge, and a decision two separate things."""

    def postprocessor(decision: Document) -> Document:
        decoder = dict.fromkeys(["threshold", "threshold_if_any"], decision["threshold"])
        calibration = decision["slope"], decision["intercept"], decision["lift"]
        return {"decoder": decoder | {"empty_weight": 0}, "calibration": calibration}

    # It kept no profile of its patients, so they are taken as adults who come once a year.
    facts["profile"] = 365.0, 0.0
    decisions = facts.pop("decisions")
    facts["knowledge"] = {name: facts.pop(name) for name in ("ddi_source", "ddi_rules")}
    facts["finished"] = bool(decisions)
    if decisions:
        facts["seeds"] = [postprocessor(decision) for decision in decisions["seeds"]]
        facts["ensemble"] = postprocessor(decisions["ensemble"])
        facts["references"] = {
            name: {"threshold": threshold} for name, threshold in decisions["references"].items()
        }
    return facts


_CHAIN = [Migration(_config_from_1, _facts_from_1)]
FORMAT_VERSION = len(_CHAIN) + 1


def config(stored: Mapping[str, Any]) -> Document:
    """A stored config in today's format."""
    document = dict(stored)
    for migration in _since(stored):
        document = migration.config(document)
    return document


def facts(stored: Mapping[str, Any]) -> Document:
    """A checkpoint's facts in today's format. The config among them has a version of its own."""
    document = dict(stored)
    for migration in _since(stored):
        document = migration.facts(document)
    return document


def _since(stored: Mapping[str, Any]) -> list[Migration]:
    version = stored.get("format_version", 1)  # A config of format 1 does not say.
    if version > FORMAT_VERSION:
        raise UserError(
            f"The run has format {version}, and this ehr-jax reads up to {FORMAT_VERSION}. "
            "Upgrade ehr-jax."
        )
    return _CHAIN[version - 1 :]
