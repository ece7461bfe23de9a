"""The model-labelled tables against independent references."""

import pandas as pd
import pytest

from benchmarks import terminology_agreement as agreement
from ehr_jax.terminology.drugs import DrugMapper
from ehr_jax.terminology.formulary import data_rows, load_formulary
from ehr_jax.terminology.interactions import load_interactions

# WHO words these differently, or names the group that the ingredient belongs to.
WHO_WORDS_DIFFERENTLY = (
    "A03AX13 A06AG06 A07FA01 A09AA02 A10AB01 A10AC01 A10AD01 A10AD04 A10AD05 A10AF01 B02BD01 "
    "B05BA02 B05BA03 B05BB01 B05BB03 C07AB11 G02BA03 J01CR01 J01CR02 J01CR05 J01DD52 J06BA02 "
    "H03AA05 J06BB01 J07AJ52 J07BC01 L04AA04 R01AX10 S01XA20 V08AA01"
)
CLINPGX_GIVES_ANOTHER_USE = (
    "ascorbate;ascorbic acid;vitamin c;retinol;vitamin a;certican;everolimus;rapamune;rapamycin;"
    "sirolimus;tetracaine;levodopa;difluprednate;durezol"
)
CLINPGX_GIVES_A_PART_OR_RELATIVE = (
    "bicillin;buscopan;dalteparin;dramamine;golytely;nulytely;neosporin;penicillin g procaine;"
    "vitamin b 6;norgestrel"
)
CLINPGX_GIVES_ANOTHER_DRUG = (
    "duricef;esidrix;kefzol;medrol;mepron;methylnaltrexone;ocuflox;oretic;retin a;rocephin;"
    "saluron;tham;cefzil"
)


@pytest.fixture(scope="module")
def references(open_data):
    return agreement.References(open_data)


@pytest.mark.parametrize("dataset", agreement.PRESCRIPTIONS)
def test_mimic_prescriptions(open_data, references, dataset):
    path = open_data / agreement.PRESCRIPTIONS[dataset]
    outcomes = agreement.prescription_agreement(path, references)
    right, antihypertensive_rows = agreement.share(outcomes, "right", "wrong")
    assert right >= 0.995 and antihypertensive_rows > 800
    assert not outcomes["unconfirmed label"]
    assert agreement.share(outcomes, "coded mapped", "coded unmapped")[0] >= 0.95


def test_every_code_exists(references):
    codes = {code for each in load_formulary().ingredients.values() for code in each.codes.values()}
    sides = [row["codes"] for row in data_rows("interaction_groups.csv")]
    sides += [f"{row['first']} {row['second']}" for row in data_rows("interaction_rules.csv")]
    codes |= {item for side in sides for item in side.split() if item.isupper()}
    # The former codes of gabapentin and pregabalin are still in users' tables.
    assert codes - references.who_names.keys() == {"N03AX12", "N03AX16"}


def test_who_names_each_code_as_we_do(references):
    _, differing = agreement.who_disagreements(references)
    assert {code for _, code in differing} == set(WHO_WORDS_DIFFERENTLY.split())


def test_every_antihypertensive_and_antidiabetic_is_there(references):
    absent = {
        code
        for code, name in references.who_names.items()
        if len(code) == 7
        and code.startswith((*agreement.ANTIHYPERTENSIVE, "A10B"))
        and " and " not in name
        and "combination" not in name
        and code not in load_formulary().by_code
    }
    # Racemic methyldopa shares its name with C02AB01, and guar gum is mostly a food thickener.
    assert absent == {"C02AB02", "A10BX01"}


def test_clinpgx_differs_only_where_reviewed(references):
    shared, differing = agreement.clinpgx_disagreements(references)
    reviewed = (
        f"{CLINPGX_GIVES_ANOTHER_USE};{CLINPGX_GIVES_A_PART_OR_RELATIVE};"
        f"{CLINPGX_GIVES_ANOTHER_DRUG}"
    )
    assert shared > 1500 and differing.keys() == set(reviewed.split(";"))


def test_the_fda_table_gives_the_antihypertensives_that_names_do(open_data):
    by_ndc, by_name = DrugMapper(open_data / agreement.NDC_TABLE), DrugMapper()
    assert by_ndc.code_systems == {"ndc", "rxcui"}
    rows = pd.read_csv(open_data / agreement.PRESCRIPTIONS["mimic4_demo"], dtype=str).fillna("")
    compared = 0
    for name, ndc, route in rows.value_counts(["drug", "ndc", "route"]).index:
        if codes := by_ndc.map(ndc=ndc, route=route).codes:
            expected = agreement.antihypertensives(by_name.map(name=name, route=route).codes)
            assert agreement.antihypertensives(codes) == expected, (name, ndc, route)
            compared += bool(expected)
    assert compared > 50


@pytest.mark.parametrize(
    ("name", "drugs", "least"),
    [("NDF-RT (part)", "antihypertensives", 0.9), ("ONC high-priority", "all drugs", 0.75)],
)
def test_the_rules_hold_most_curated_pairs(open_data, name, drugs, least):
    path = open_data / agreement.INTERACTION_LISTS[name]
    listed, _, both = agreement.interaction_agreement(path)[drugs]
    assert listed > 50 and both / listed >= least


def test_published_lists_load_as_they_are(open_data):
    ddinter = load_interactions(open_data / agreement.INTERACTION_LISTS["DDInter (group B)"])
    assert ddinter.between("B01AA03", "C01BD01")[0].severity == "major"
    twosides = load_interactions(open_data / agreement.INTERACTION_LISTS["TWOSIDES (TOP40)"])
    assert twosides.between("N03AE01", "C03AA03") and twosides.unmapped
