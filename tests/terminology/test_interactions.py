import doctest
import itertools
import random
import re

import numpy as np
import pytest

from ehr_jax.errors import UserError
from ehr_jax.terminology import interactions
from ehr_jax.terminology.atc import is_atc
from ehr_jax.terminology.drug_classes import rule_codes
from ehr_jax.terminology.drugs import DrugMapper
from ehr_jax.terminology.formulary import data_rows, load_formulary
from ehr_jax.terminology.interactions import (
    LEVELS,
    SEVERITIES,
    Interaction,
    Interactions,
    load_interactions,
)


def code(name):
    return DrugMapper().map(name=name).codes[0]


@pytest.fixture
def load(tmp_path):
    def build(*lines):
        path = tmp_path / "pairs.csv"
        path.write_text("\n".join(lines) + "\n", encoding="utf-8")
        return load_interactions(path)

    return build


@pytest.mark.parametrize(
    ("a", "b", "severity"),
    [
        ("metoprolol", "verapamil", "major"),
        ("carvedilol", "diltiazem", "major"),
        ("lisinopril", "losartan", "major"),
        ("lisinopril", "ramipril", "major"),
        ("valsartan", "aliskiren", "major"),
        ("enalapril", "sacubitril", "major"),
        ("lisinopril", "spironolactone", "moderate"),
        ("ramipril", "amiloride", "moderate"),
        ("atenolol", "clonidine", "moderate"),
        ("metoprolol", "carvedilol", "major"),
        ("spironolactone", "triamterene", "major"),
        ("losartan", "lithium", "major"),
        ("hydrochlorothiazide", "lithium", "major"),
        ("insulin", "glipizide", "moderate"),
        ("insulin glargine", "pioglitazone", "moderate"),
    ],
)
def test_textbook_pairs_at_every_level(a, b, severity):
    rules, a, b = load_interactions(), code(a), code(b)
    assert rules.between(a, b)[0].severity == rules.between(b, a)[0].severity == severity
    for first, second in itertools.product((4, 5, 7), repeat=2):
        # These classes hold unrelated drugs, as N05A holds lithium and the antipsychotics.
        expected = a[:first] != b[:second] and b[:second] not in ("A10B", "C02A", "N05A")
        assert rules.matrix([a[:first], b[:second]])[0, 1] == expected


@pytest.mark.parametrize(
    ("a", "b", "severity"),
    [
        ("warfarin", "amiodarone", "moderate"),
        ("sildenafil", "nitroglycerin", "major"),
        ("furosemide", "losartan", "minor"),
        ("furosemide", "lisinopril", "minor"),
        ("nimodipine", "rifampin", "major"),
        ("heparin", "enoxaparin", "major"),
        ("clopidogrel", "ticagrelor", "major"),
        ("fentanyl", "phenelzine", "major"),
        ("fentanyl", "linezolid", "major"),
        ("bosentan", "levonorgestrel", "major"),
        ("ondansetron", "N04BC07", "major"),
        ("quetiapine", "amiodarone", "major"),
        ("spironolactone", "lithium", "moderate"),
        ("tizanidine", "clonidine", "major"),
        ("timolol eye drops", "verapamil", "moderate"),
        ("sacubitril", "losartan", "major"),
        ("sacubitril", "aliskiren", "major"),
        ("diltiazem", "digoxin", "moderate"),
        ("diltiazem", "simvastatin", "moderate"),
        ("amlodipine", "clarithromycin", "moderate"),
        ("lisinopril", "trimethoprim", "moderate"),
        ("insulin glargine", "levofloxacin", "moderate"),
    ],
)
def test_grades_of_ingredients(a, b, severity):
    a, b = (each if is_atc(each) else code(each) for each in (a, b))
    assert load_interactions().between(a, b)[0].severity == severity


@pytest.mark.parametrize(
    ("a", "b"),
    [
        ("amlodipine", "lisinopril"),
        ("amlodipine", "metoprolol"),
        ("losartan", "hydrochlorothiazide"),
        ("sacubitril", "valsartan"),
        ("metformin", "sitagliptin"),
        ("clevidipine", "clarithromycin"),
        ("clevidipine", "rifampin"),
    ],
)
def test_usual_partners_do_not_interact(a, b):
    assert load_interactions().between(code(a), code(b)) == []


def test_the_rules_are_well_formed():
    groups = {row["group"]: row["codes"].split() for row in data_rows("interaction_groups.csv")}
    rules = data_rows("interaction_rules.csv")
    items = {item for rule in rules for item in f"{rule['first']} {rule['second']}".split()}
    assert {item for item in items if not is_atc(item)} == groups.keys()
    usual = data_rows("usual_members.csv")
    assert all(c.startswith(row["class"]) for row in usual for c in rule_codes(row["ingredients"]))
    assert all(is_atc(each) for members in groups.values() for each in members)
    assert all(rule["severity"] in SEVERITIES[:3] and rule["mechanism"] for rule in rules)
    assert all(len(rule) == 4 for rule in rules)
    assert re.fullmatch(r".* \(model-labelled, [0-9a-f]{8}\)", load_interactions().source)
    assert doctest.testmod(interactions) == (0, 4)


def test_the_matrix_agrees_with_between():
    rng, rules = random.Random(0), load_interactions()
    known = sorted(load_formulary().by_code)
    codes = [each[: rng.choice([4, 5, 7])] for each in rng.choices(known, k=120)]
    codes += [codes[0], "C07AB", "C07AB", "local code"]
    matrix = rules.matrix(codes, min_severity="minor")
    assert matrix.dtype == bool and matrix.any() and not matrix.diagonal().any()
    np.testing.assert_array_equal(matrix, matrix.T)
    found = [[rules.between(a, b) for b in codes] for a in codes]
    worst = np.array(
        [[LEVELS.index(way[0].severity) if way else 0 for way in row] for row in found]
    )
    np.testing.assert_array_equal(matrix, worst > 0)
    np.testing.assert_array_equal(rules.matrix(codes), worst > 1)
    assert rules.matrix([]).shape == (0, 0)


def test_the_rate_and_the_weights_heed_severity(load):
    rules = load(
        "atc_a,atc_b,severity", "C07,C02,minor", "C07,C03,moderate", "C07,C08,major", "C07,C09,"
    )
    codes = ["C07AB", "C02AC", "C03AA", "C08DA", "C09AA"]
    assert rules.matrix(codes)[0].tolist() == [False, False, True, True, True]
    assert rules.matrix(codes, min_severity="major")[0].tolist() == [0, 0, 0, 1, 1]
    np.testing.assert_array_equal(rules.weights(codes)[0], np.float32([0, 0.1, 0.5, 1, 1]))
    assert rules.weights(codes).dtype == np.float32
    with pytest.raises(UserError, match="Did you mean 'major'"):
        rules.matrix(codes, min_severity="mayor")


def test_a_class_does_not_inherit_one_members_rule():
    rules = load_interactions()
    assert rules.between(code("sotalol"), "C03CA")
    assert not rules.matrix(["C07A", "C07AA", "C03C", "C03AA"])[:2, 2:].any()
    assert rules.between("C03DA", code("clarithromycin")) == []
    found = {rule[:3] for rule in rules.member_rules("C03DA", code("clarithromycin"))}
    assert found == {(code(name), "J01FA09", "major") for name in ("eplerenone", "finerenone")}
    # Rifampin lowers amlodipine's level, and all but removes nifedipine.
    assert rules.between("C08CA", code("rifampin"))[0].severity == "moderate"
    worse = {rule.first for rule in rules.member_rules("C08CA", code("rifampin"))}
    assert code("nifedipine") in worse and code("amlodipine") not in worse


def test_a_list_of_ingredients_holds_for_a_class_by_most_of_its_usual_members(load):
    rules = load(
        "drug_a,drug_b,severity,mechanism",
        "metoprolol,verapamil,major,one",
        "atenolol,verapamil,moderate,two",
        "bisoprolol,furosemide,major,three",
        "sotalol,furosemide,major,four",
    )
    assert [rule[2:] for rule in rules.between("C07AB", "C08DA")] == [("moderate", "two")]
    assert rules.matrix(["C07AB", "C07AA", "C08DA", "C03CA"]).sum() == 2
    assert [rule.first for rule in rules.member_rules("C07A", "C03CA")] == ["C07AA07", "C07AB07"]


@pytest.mark.parametrize("length", [4, 5, 7])
def test_the_rules_about_some_labels_are_all_that_they_need(length):
    rules, drugs = load_interactions(), sorted(load_formulary().by_code)
    labels = [code(name)[:length] for name in ("sotalol", "nifedipine", "glipizide", "tizanidine")]
    kept = Interactions(rules.source, rules.rules_about(labels), {})
    np.testing.assert_array_equal(kept.levels(labels, drugs), rules.levels(labels, drugs))


def test_a_class_covers_its_members(load):
    rules = load("atc_a,atc_b", "c07 ,C08DA01")
    codes = ["C07AB02", "C08DA01", "C08DA02", "C08DA", "C08D", "C08CA"]
    assert rules.matrix(codes)[0].tolist() == [False, True, False, True, True, False]
    assert rules.between("C08D", "C07AB") == [Interaction("C08DA01", "C07", "unknown", "")]


def test_names_in_ddinters_format(load):
    rules = load(
        "DDInterID_A,Drug_A,DDInterID_B,Drug_B,Level",
        "DDInter1,Warfarin,DDInter2,Metronidazole,Major",
        "DDInter3,Timolol (ophthalmic),DDInter4,Verapamil,Moderate",
        "DDInter5,Inventol,DDInter1,Warfarin,Minor",
        "DDInter5,Inventol,DDInter6,Madeupine,Unknown",
    )
    for metronidazole in ("J01XD01", "P01AB01"):
        assert [each.severity for each in rules.between("B01AA03", metronidazole)] == ["major"]
    assert rules.between("S01ED01", "C08DA01") and not rules.between("C07AA06", "C08DA01")
    assert list(rules.unmapped.items()) == [("Inventol", 2), ("Madeupine", 1)]


def test_twosides_needs_its_table_and_both_are_in_the_source(load, tmp_path):
    lines = ["STITCH 1,STITCH 2,Side Effect Name", "CID01,CID02,a", "CID01,CID02,b", "CID01,CID9,a"]
    with pytest.raises(UserError, match=r"needs drug-atc\.csv beside it"):
        load(*lines)
    (tmp_path / "drug-atc.csv").write_text("CID01,C07AB02\nCID02,C08DA01,C08DA51\n")
    rules = load(*lines)
    assert rules.matrix(["C07AB", "C08DA51", "C09AA"]).sum() == 2
    assert rules.unmapped == {"CID9": 1}
    assert re.fullmatch(r"pairs\.csv \([0-9a-f]{8}\)", rules.source)
    (tmp_path / "drug-atc.csv").write_text("CID01,C07AB03\nCID02,C08DA01\n")
    assert load(*lines).source != rules.source != load(*lines[:2]).source
    (tmp_path / "drug-atc.csv").write_text("CID01,C07AB03\nCID02,verapamil\n")
    with pytest.raises(UserError, match=r"drug-atc\.csv, line 2"):
        load(*lines)


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (["x,y", "C07,C08"], "no column"),
        (["drug_a,drug_b"], "lists no pair"),
        (["drug_a,drug_b", "atenolol,"], "'atenolol' lacks a drug"),
        (["drug_a,drug_b", "DB00264,DB00661"], "'DB00264' is not"),
        (["drug_a,drug_b", "C07,C08", "C07,xa", "xa,xb"], "2 of its 3 pairs: 'xa' .* nor 'xb'"),
        (["drug_a,drug_b,severity", "C07,C08,3"], "column severity: '3'"),
    ],
)
def test_a_bad_list_is_refused(load, lines, message):
    with pytest.raises(UserError, match=f"pairs.csv.*{message}"):
        load(*lines)
