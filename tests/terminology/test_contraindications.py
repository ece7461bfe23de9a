import doctest
import fnmatch
import itertools
import re
from pathlib import Path

import pytest

from benchmarks import contraindications as benchmark
from ehr_jax.errors import UserError
from ehr_jax.terminology import contraindications, icd
from ehr_jax.terminology.contraindications import LIFE, load_contraindications
from ehr_jax.terminology.formulary import load_formulary

HEADER = "condition,drugs,action,reason,diagnoses,days,unless"


@pytest.fixture
def load(tmp_path):
    def build(*lines):
        path = tmp_path / "rules.csv"
        path.write_text("\n".join(lines) + "\n", encoding="utf-8")
        return load_contraindications(path)

    return build


def titles(kind, pattern):
    system, _, bare = pattern.partition(":")
    known = icd.titles(system, kind)
    # A pattern with no * is a category, which only sources with short codes use.
    return [known[code] for code in fnmatch.filter(known, bare.removesuffix("*") + "*")]


def test_the_example_in_the_docstring():
    assert doctest.testmod(contraindications) == (0, 3)


def test_every_code_exists_and_each_withholding_condition_has_both_versions():
    rules = load_contraindications()
    known = {
        kind: {
            first: [*codes]
            for system in ("icd9", "icd10")
            for first, codes in itertools.groupby(
                sorted(f"{system}:{code}" for code in icd.titles(system, kind)),
                lambda code: code[: code.index(":") + 2],
            )
        }
        for kind in ("diagnosis", "procedure")
    }
    unknown = {
        pattern
        for condition in rules.conditions.values()
        for kind, patterns in condition.patterns.items()
        for pattern in patterns
        if not fnmatch.filter(known[kind][pattern[: pattern.index(":") + 2]], f"{pattern}*")
    }
    assert unknown == {"icd10:J46*"}  # WHO's code for status asthmaticus
    withholding = {rule.condition for rule in rules.rules if rule.action == "withhold"}
    lacking = {
        name
        for name in withholding
        if len({each[:4] for each in rules.conditions[name].patterns["diagnosis"]}) < 2
    }
    # ICD-9 has no code for these alone.
    assert lacking == {"bradycardia", "high-output heart failure", "adrenal insufficiency"}
    drugs = load_formulary().by_code
    assert all(any(code.startswith(rule.drugs) for code in drugs) for rule in rules.rules)
    assert re.fullmatch(r".* \(model-labelled, [0-9a-f]{8}\)", rules.source)


@pytest.mark.parametrize(
    ("condition", "words"),
    [
        ("hyperkalaemia", "hyperkalemia|hyperpotassemia"),
        ("angioedema", "angioneurotic edema"),
        ("renal artery stenosis", "renal artery"),
        ("anuria or oliguria", "anuria"),
        ("second- or third-degree heart block", "second degree|complete|type. ii|congenital heart"),
        ("cardiogenic shock", "cardiogenic"),
        ("heart failure with reduced ejection fraction", "systolic"),
        ("kidney failure", "stage 5|stage v|end stage|dialysis"),
        ("status asthmaticus", "status asthmaticus"),
        ("hepatic coma", "with (hepatic )?coma"),
        ("pacemaker", "pacemaker|defibrillator|chamber device"),
    ],
)
def test_titles_say_what_the_condition_is(condition, words):
    patterns = load_contraindications().conditions[condition].patterns
    found = [title for kind in patterns for each in patterns[kind] for title in titles(kind, each)]
    assert found and [title for title in found if not re.search(words, title.lower())] == []


def test_antenatal_codes_show_a_pregnancy_and_do_not_end_it():
    rules = load_contraindications()
    for system, words in ("icd10", "(first|second|third) trimester$"), ("icd9", "antepartum cond"):
        for code, title in icd.titles(system, "diagnosis").items():
            shown = code[0] in "OZ6" and re.search(words, title)
            if shown and not re.search("with(out)? (mention of )?antepartum", title):
                found = {*rules.shown_by("diagnosis", f"{system}:{code}")}
                assert "pregnancy" in found and not found & {"childbirth", "end of pregnancy"}, code


def test_a_copy_of_the_projects_file_loads_as_it_is():
    own = load_contraindications()
    copy = load_contraindications(Path(contraindications.__file__).with_suffix(".csv"))
    assert (copy.rules, copy.conditions) == (own.rules, own.conditions)
    assert re.fullmatch(r"contraindications\.csv \([0-9a-f]{8}\)", copy.source)


def test_a_users_file(load):
    lines = [
        HEADER,
        "wheeze,Propranolol,Withhold,tightens,ICD10:j45.2 J44$ snomed:195967001,Life,",
        "wheeze,nadolol,withhold,tightens,,,",
        "wheeze,c07ab02 loop_diuretics,caution,,,,",
    ]
    rules = load(*lines)
    codes = ["icd10:J4520", "icd10:J45", "icd10:J44", "icd10:J449"]
    codes += ["snomed:195967001", "snomed:1959670011"]
    assert [len(rules.shown_by("diagnosis", code)) for code in codes] == [1, 0, 1, 0, 1, 0]
    assert rules.conditions["wheeze"].days == LIFE
    assert rules.concerns("C07AA") == {"wheeze": [("withhold", "tightens", ())]}
    assert rules.concerns("C07AB") == {"wheeze": [("caution", "", ("C07AB02",))]}
    assert rules.concerns("C09AA") == {}
    assert load(*lines[:-1]).source != rules.source


@pytest.mark.parametrize(
    ("row", "message"),
    [
        (",C07,withhold,,icd10:J45,30,", "no name"),
        ("a,C07,withold,,icd10:J45,30,", "Did you mean 'withhold'"),
        ("a,propranalol,withhold,,icd10:J45,30,", "'propranalol' is not an ATC code"),
        ("a,,withhold,,icd10:J45,30,", "names no drugs"),
        ("a,C07,withhold,,,30,", "needs diagnoses or procedures"),
        ("a,C07,withhold,,J45,30,", "'J45' needs a system"),
        ("a,C07,withhold,,icd10cm:J45,30,", "Did you mean 'icd10'"),
        ("a,C07,withhold,,icd10:J40-J47,30,", "not an ICD code"),
        ("a,C07,withhold,,icd10:J45,a year,", "whole number or 'life'"),
        ("a,C07,withhold,,icd10:J45,30,pacer", "Unknown other condition 'pacer'"),
        ("b,C07,withhold,,icd10:J45,30,", "An earlier row"),
    ],
)
def test_a_bad_row_is_refused_by_number(load, row, message):
    with pytest.raises(UserError, match=f"rules.csv, row 2 .*{message}"):
        load(HEADER, "b,C09,caution,,icd10:I10,1,", row)


def test_a_file_without_rules_is_refused(load):
    with pytest.raises(UserError, match="no rule"):
        load(HEADER)
    with pytest.raises(UserError, match="no column days"):
        load("condition,drugs,action", "a,C07,withhold")


def test_the_rules_answer_what_us_labels_state(open_data):
    texts, rules = benchmark.label_texts(open_data / benchmark.LABELS), load_contraindications()
    answers = benchmark.comparison(texts, rules).query("stated")["answer"]
    assert len(answers) > 300
    assert (answers != "nothing").mean() > 0.98 and (answers == "withhold").mean() > 0.7
    # The benchmark has no phrase for septic or hypovolaemic shock, so it can never find that rule.
    withholding = benchmark.withholding_rules(texts, rules).query("concept != 'other shock'")
    assert withholding["stated"].mean() > 0.5
