"""Agreement of the formulary and the interaction rules with independent references.

    python -m benchmarks.terminology_agreement --data_dir=FOLDER

FOLDER holds `mimic3_demo`, `mimic4_demo` and `reference`, as for the tests. The oracle for
prescriptions uses only the references and its own word matching, never the formulary.
"""

import argparse
import collections
import re
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pandas as pd

from ehr_jax.terminology.drugs import DrugMapper
from ehr_jax.terminology.formulary import load_formulary
from ehr_jax.terminology.interactions import load_interactions
from ehr_jax.terminology.routes import SYSTEMIC

ANTIHYPERTENSIVE = ("C02", "C03", "C07", "C08", "C09")
PRESCRIPTIONS = {
    "mimic3_demo": "mimic3_demo/PRESCRIPTIONS.csv",
    "mimic4_demo": "mimic4_demo/hosp/prescriptions.csv.gz",
}
NDC_TABLE = "reference/ndc_atc_fda2020/ndc_rxcui_atc.csv.gz"
INTERACTION_LISTS = {
    "ONC high-priority": "reference/ddi_us_lists/onc_high_priority.csv",
    "NDF-RT (part)": "reference/ddi_us_lists/ndfrt.csv",
    "ONC non-interruptive": "reference/ddi_us_lists/onc_non_interruptive.csv",
    "DDInter (group B)": "reference/ddinter/ddinter_downloads_code_B.csv.gz",
    "TWOSIDES (548 drugs)": "reference/twosides/pairs_548_drugs.csv.gz",
    "TWOSIDES (TOP40)": "reference/twosides/drug-DDI-TOP40.csv",
}
MIMIC_EYE_ROUTES = ("OU", "OD", "OS", "BOTH EYES", "LEFT EYE", "RIGHT EYE")


def plain(text: str) -> str:
    return " ".join(re.findall(r"[a-z]+|[0-9]+", text.lower()))


def antihypertensives(codes: Iterable[str]) -> set[str]:
    return {code for code in codes if code.startswith(ANTIHYPERTENSIVE)}


class References:
    """WHO's name for each code, and the codes of each name and NDC by the references."""

    def __init__(self, data_dir: Path) -> None:
        index = pd.read_csv(next((data_dir / "reference/who_atc").glob("*.csv.gz")), dtype=str)
        self.who_names = dict(zip(index["atc_code"], index["atc_name"], strict=True))
        single = {
            code
            for code, name in self.who_names.items()
            if len(code) == 7 and not re.search(r" and |combination", name)
        }

        drugs = pd.read_csv(data_dir / "reference/drugs_clinpgx/drugs.tsv.gz", sep="\t", dtype=str)
        columns = ["Name", "Generic Names", "Trade Names", "ATC Identifiers"]
        primary, other = collections.defaultdict(set), collections.defaultdict(set)
        for name, generic, trade, identifiers in drugs[columns].fillna("").to_numpy():
            if codes := single.intersection(re.findall(r"\w{7}", identifiers)):
                primary[plain(name)] |= codes
                for synonym in f"{generic}, {trade}".split(", "):
                    other[plain(synonym)] |= codes
        self.clinpgx = {**other, **primary}

        by_who_name = collections.defaultdict(set)
        for code in single:
            by_who_name[plain(self.who_names[code])].add(code)
        self._by_name = {**self.clinpgx, **by_who_name}

        table = pd.read_csv(data_dir / NDC_TABLE, dtype=str, usecols=["ndc", "atc4", "atc5"])
        table = table.dropna(subset="atc4")
        self._by_ndc = collections.defaultdict(set)
        for ndc, code in zip(table["ndc"].tolist(), table["atc5"].fillna("").tolist(), strict=True):
            labeler, product, package = ndc.split("-")
            listed = self._by_ndc[labeler.zfill(5) + product.zfill(4) + package.zfill(2)]
            listed.update([code] if code in single else [])

    def codes(self, name: str, ndc: str) -> set[str] | None:
        """An order's codes by its NDC and by each run of whole words. None if it has no ATC."""
        words = plain(name).split()
        runs = (" ".join(words[at : at + size]) for at in range(len(words)) for size in (1, 2, 3))
        found = [self._by_name[run] for run in runs if len(run) > 3 and run in self._by_name]
        found += [self._by_ndc[ndc]] if ndc in self._by_ndc else []
        return set().union(*found) if found else None


def prescription_agreement(path: Path, references: References) -> dict[str, collections.Counter]:
    """Rows of each outcome, by drug name."""
    rows = pd.read_csv(path, dtype=str, usecols=["drug_type", "drug", "ndc", "route"]).fillna("")
    orders = rows.value_counts(["drug_type", "drug", "ndc", "route"])
    truth = {(name, ndc): references.codes(name, ndc) for _, name, ndc, _ in orders.index}
    # A name cut short ("Propra") is still identified by an NDC that other rows spell out.
    by_ndc = {ndc: codes for (_, ndc), codes in truth.items() if codes and ndc.strip("0")}

    mapper, outcomes = DrugMapper(), collections.defaultdict(collections.Counter)
    for (drug_type, name, ndc, route), count in orders.items():
        expected = by_ndc.get(ndc) if truth[name, ndc] is None else truth[name, ndc]
        drug = mapper.map(name=name, route=route)
        wanted = set() if route in MIMIC_EYE_ROUTES else antihypertensives(expected or ())
        labels = antihypertensives(drug.codes) if drug.site == SYSTEMIC else set()
        if wanted:
            outcomes["right" if labels == wanted else "wrong"][name] += count
        elif labels:
            outcomes["unconfirmed label"][name] += count
        if drug_type == "MAIN":
            outcomes["main mapped" if drug.codes else "main unmapped"][name] += count
            if expected is not None:
                outcomes["coded mapped" if drug.codes else "coded unmapped"][name] += count
    return outcomes


def share(outcomes: dict[str, collections.Counter], good: str, bad: str) -> tuple[float, int]:
    total = outcomes[good].total() + outcomes[bad].total()
    return outcomes[good].total() / total, total


def who_disagreements(references: References) -> tuple[int, dict[tuple[str, str], str]]:
    """How many level-5 codes there are, and WHO's name where it holds none of the ingredient's."""
    formulary = load_formulary()
    names = collections.defaultdict(list)
    for words, product in formulary.products.items():
        if len(product.ingredients) == 1:
            names[product.ingredients[0].name].append(" ".join(words))
    entries = {
        (name, code): references.who_names.get(code, "(no such code)")
        for name, ingredient in formulary.ingredients.items()
        for code in ingredient.codes.values()
        if len(code) == 7
    }
    return len(entries), {
        (name, code): who_name
        for (name, code), who_name in entries.items()
        if not any(f" {each} " in f" {plain(who_name)} " for each in names[name])
    }


def clinpgx_disagreements(references: References) -> tuple[int, dict[str, list[str]]]:
    """How many names both have, and ClinPGx's drugs for those where no code is shared."""
    ours = {
        " ".join(words): {code for each in product.ingredients for code in each.codes.values()}
        for words, product in load_formulary().products.items()
    }
    shared = sorted(ours.keys() & references.clinpgx.keys())
    return len(shared), {
        name: sorted(f"{code} {references.who_names[code]}" for code in references.clinpgx[name])
        for name in shared
        if not any(code.startswith(tuple(ours[name])) for code in references.clinpgx[name])
    }


def interaction_agreement(path: Path) -> dict[str, tuple[int, int, int]]:
    """Pairs in the list, in the rules and in both, among formulary drugs that the list has."""
    usual = (each.code_for(SYSTEMIC) for each in load_formulary().ingredients.values())
    codes = sorted({code for code in usual if code and len(code) == 7})
    listed, ruled = (load_interactions(each).matrix(codes, "minor") for each in (path, None))
    in_list = listed.any(axis=0)
    subsets = {
        "all drugs": in_list,
        "antihypertensives": in_list & [code.startswith(ANTIHYPERTENSIVE) for code in codes],
    }
    return {
        name: tuple(
            int(pairs[np.ix_(keep, keep)].sum()) // 2 for pairs in (listed, ruled, listed & ruled)
        )
        for name, keep in subsets.items()
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data_dir", type=Path, required=True)
    data_dir = parser.parse_args().data_dir
    references = References(data_dir)

    for dataset, path in PRESCRIPTIONS.items():
        outcomes = prescription_agreement(data_dir / path, references)
        print(dataset)
        for title, good, bad in (
            ("antihypertensive rows with the right code", "right", "wrong"),
            ("main rows with an ATC code that map", "coded mapped", "coded unmapped"),
            ("all main rows that map", "main mapped", "main unmapped"),
        ):
            fraction, total = share(outcomes, good, bad)
            print(f"  {title}: {fraction:.2%} of {total:,}; not: {dict(outcomes[bad])}")
        print(f"  labels that the oracle does not give: {dict(outcomes['unconfirmed label'])}")

    formulary = load_formulary()
    print(f"{len(formulary.ingredients):,} ingredients, {len(formulary.products):,} names")
    for title, (total, differing) in (
        ("WHO index, level-5 codes", who_disagreements(references)),
        ("ClinPGx, names", clinpgx_disagreements(references)),
    ):
        print(f"{title}: {total - len(differing):,} of {total:,} agree")
        for ours, theirs in differing.items():
            print(f"  {ours}: {theirs}")

    print("Interacting pairs: in the list, in the rules, in both")
    for title, path in INTERACTION_LISTS.items():
        print(f"  {title}: {interaction_agreement(data_dir / path)}")


if __name__ == "__main__":
    main()
