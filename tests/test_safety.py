"""The safety check: worked cases, a plain twin on random timelines, and the choice of a set."""

import itertools
import random

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from csrec_jax.safety import SafetyCheck, current_drugs, selection
from ehr_jax.cohort.visits import Visits
from ehr_jax.errors import UserError
from ehr_jax.terminology.contraindications import load_contraindications
from ehr_jax.terminology.interactions import Interaction, Interactions, load_interactions

BETA, RATE, RENIN = {"C07AA", "C07AB", "C07AG"}, {"C08DA", "C08DB"}, {"C09AA", "C09CA"}
SPARING, DIURETICS = {"C03DA", "C03DB"}, {"C03AA", "C03BA", "C03CA"}
LABELS = tuple(sorted({"C02AB", "C02AC", "C08CA", *BETA, *RATE, *RENIN, *SPARING, *DIURETICS}))
LISINOPRIL, LOSARTAN, METOPROLOL, ATENOLOL = "C09AA03", "C09CA01", "C07AB02", "C07AB03"
LITHIUM, VERAPAMIL, AMLODIPINE, AMOXICILLIN = "N05AN01", "C08DA01", "C08CA01", "J01CA04"
METFORMIN, RIFAMPIN, CLARITHROMYCIN = "A10BA02", "J04AB02", "J01FA09"
KINDS = {"p/": "procedure", "l/": "local_medication"}
CHECK = SafetyCheck(load_interactions(), load_contraindications())


def parsed(word):
    """A word's kind and code. `p/` marks a procedure, and `l/` a local drug."""
    if word[:2] in KINDS:
        return KINDS[word[:2]], word[2:]
    return "diagnosis" if word.startswith("icd") else "medication", word


def visits(*patients):
    """Each patient is a list of visits, and each visit a day of 2020 or later and its codes."""
    rows = [
        (day, [parsed(word) for word in text.split()]) for each in patients for day, text in each
    ]
    vocabularies, codes = {}, {}
    for kind in "diagnosis", "medication", *KINDS.values():
        vocabulary = tuple(sorted({code for _, row in rows for k, code in row if k == kind}))
        present = [[(kind, code) in row for code in vocabulary] for _, row in rows]
        vocabularies[kind], codes[kind] = vocabulary, sparse.csr_array(np.array(present, float))
    times = np.datetime64("2020-01-01", "s") + np.array([day for day, _ in rows], "timedelta64[D]")
    ids, lengths = np.arange(len(rows)).astype(str), np.array([len(each) for each in patients])
    unknown = np.full(len(rows), np.nan), np.full(len(rows), "")
    channels = {kind: {} for kind in codes}
    return Visits(
        ids[: len(patients)], lengths, ids, times, *unknown, codes, channels, vocabularies
    )


def answer(*timeline, wanted=None, labels=LABELS, check=CHECK, **options):
    """The last visit's answer by label. `wanted` lists labels, the best first."""
    record = visits(timeline)
    review = check.review(record, record.last, labels, **options)
    wanted = wanted or []
    margins = np.array([[1 / (1 + wanted.index(c)) if c in wanted else -1.0 for c in labels]])
    selected = review.select(margins)
    columns = {"selected": selected, **review.notes(margins, selected)}
    return pd.DataFrame({name: column[0] for name, column in columns.items()}, labels)


def withheld(*timeline, **options):
    return {*answer(*timeline, **options).query("withheld != ''").index}


def selected(*timeline, **options):
    return {*answer(*timeline, **options).query("selected").index}


@pytest.mark.parametrize(
    ("codes", "expected"),
    [
        ("icd10:O10012 icd9:64203 icd10:Z34 icd10:O09 icd9:V221", RENIN | {"C03DA"}),
        ("icd10:T783XXA icd9:9951 icd10:D841", {"C09AA"}),
        ("icd10:E875 icd9:2767", RENIN | SPARING),
        ("icd10:I701 icd9:4401", RENIN),
        ("icd10:R34 icd9:7885", DIURETICS | SPARING),
        ("icd10:I442 icd10:I441 icd9:4260 icd9:42612 icd10:I495", BETA | RATE | {"C02AC"}),
        ("icd10:R001", BETA | RATE),
        ("icd10:R570 icd9:78551", {*LABELS} - DIURETICS - SPARING),
        ("icd10:J4520 icd10:J45 icd9:49390", {"C07AA", "C07AG"}),
        ("icd10:J4552 icd9:49391", BETA),
        ("icd10:I5022 icd9:42822", RATE),
        ("icd10:K7460 icd9:5715", {"C02AB"}),
        # Ordinary care: diabetic kidney disease, first-degree block, preserved ejection fraction,
        # COPD, gout, and the time after a birth.
        ("icd10:E1122 icd10:N183 icd9:25040 icd10:I440 icd9:42611 icd10:I5032 icd10:J449", set()),
        ("icd10:M109 icd10:O1003 icd9:64204 icd10:Z332 icd10:I10", set()),
        # Three characters do not show which of the category's conditions it is.
        ("icd10:I44 icd10:E87 icd10:T78 icd10:I50 icd10:R00 icd10:N18 icd9:426 icd9:276", set()),
    ],
)
def test_what_each_condition_withholds(codes, expected):
    for code in codes.split():
        assert withheld((0, code)) == expected, code


@pytest.mark.parametrize(
    ("code", "label", "holds", "over"),
    [
        ("icd10:Z3A08", "C09AA", 220, 281),
        ("icd9:2767", "C09CA", 90, 91),
        ("icd10:R001", "C07AB", 30, 31),
    ],
)
def test_a_passing_condition_expires(code, label, holds, over):
    assert label in withheld((0, code), (holds, "icd10:I10"))
    assert withheld((0, code), (over, "icd10:I10")) == set()
    assert label in withheld((0, code), (over, code), (over + holds, ""))


def test_angioedema_is_for_life_and_the_reason_names_the_code_and_date():
    table = answer((10, "icd9:9951"), (9000, "icd10:I10"))
    assert table.loc["C09AA", "withheld"].startswith("angioedema (icd9:9951, 2020-01-11): ")
    assert table.loc["C09CA", "withheld"] == "" and "angioedema" in table.loc["C09CA", "cautions"]


@pytest.mark.parametrize("birth", ["icd10:Z370", "icd10:O039", "p/icd9:741", "icd9:64201"])
def test_a_birth_or_loss_ends_a_pregnancy_but_not_the_next(birth):
    assert withheld((0, "icd10:Z3402"), (50, f"{birth} icd10:Z3A38"), (60, "")) == set()
    assert withheld((0, birth), (150, "icd10:Z3201"), (160, "")) >= RENIN


@pytest.mark.parametrize("device", ["icd10:Z950", "icd9:V4501", "p/icd10:0JH606Z", "p/icd9:3783"])
def test_a_pacemaker_lifts_heart_block_from_then_on(device):
    record = visits([(0, "icd10:I442"), (5, device), (3000, "icd10:I442 icd10:R001")])
    ruled_out = CHECK.review(record, np.array([2, 0, 1]), LABELS).ruled_out
    assert ruled_out.any(axis=1).tolist() == [False, True, False]


def test_pre_excitation_withholds_only_with_fibrillation():
    assert withheld((0, "icd10:I456")) == withheld((0, "icd10:I4891")) == set()
    assert withheld((0, "icd10:I456"), (400, "icd9:42731")) == RATE


def test_a_class_is_not_withheld_for_some_members_and_the_caution_names_them():
    assert "avoid atenolol: pregnancy" in answer((0, "icd10:Z3490")).loc["C07AB", "cautions"]
    coarse = answer((0, "icd10:J4520"), labels=("C07A",)).loc["C07A"]
    assert coarse["withheld"] == ""
    assert "avoid non-selective beta blockers, labetalol, carvedilol: asthma" in coarse["cautions"]
    fine = (METOPROLOL, ATENOLOL, "C07AG01", "C02AB01", "C08CA05", "A10BA02")
    assert withheld((0, "icd10:Z3490"), labels=fine) == {ATENOLOL}
    row = answer((0, RIFAMPIN), (9, "")).loc["C08CA"]
    assert row["withheld"] == ""
    assert row["cautions"].startswith(
        "avoid felodipine, nifedipine, nimodipine, nisoldipine: major"
    )
    assert "rifampin (J04AB02, 2020-01-01)" in row["cautions"]


def test_guideline_therapy_for_heart_failure_passes():
    regimen = ["C09AA", "C07AG", "C03DA", "C03CA"]
    table = answer((0, "C01AA05 B01AA03 A12BA01 C10AA01"), (30, "icd10:I5022"), wanted=regimen)
    assert table.loc[regimen, "selected"].all()
    notes = table.loc["C03DA", "interactions"]
    assert "moderate with C09AA ACE inhibitors (recommended): Both reduce potassium" in notes
    assert "moderate with C01AA05 digoxin" in table.loc["C03CA", "interactions"]
    assert "(previous visit)" in notes and CHECK.interactions.source in notes
    assert table.loc["C09CA", "interactions"] == ""


def test_a_patient_on_an_arb_is_not_offered_an_ace_inhibitor():
    timeline = (0, LISINOPRIL), (60, LOSARTAN), (90, ""), (120, "")
    table = answer(*timeline, wanted=["C09AA"])
    assert not table["selected"].any()
    assert "losartan (C09CA01, 2020-03-01)" in table.loc["C09AA", "withheld"]
    assert selected(*timeline, wanted=["C09AA", "C09CA"]) == {"C09CA"}
    assert selected(*timeline, wanted=["C09AA"], avoided=[LOSARTAN]) == {"C09AA"}


def test_a_contraindicated_drug_makes_way_for_another():
    assert selected((0, LISINOPRIL), (9, "icd10:T783XXA"), wanted=["C09AA", "C09CA"]) == {"C09CA"}
    assert selected((0, ATENOLOL), (9, "icd10:Z3401"), wanted=["C07AG"]) == {"C07AG"}
    assert selected((0, ATENOLOL), (9, ""), wanted=["C07AG"]) == set()


def test_of_two_conflicting_current_drugs_the_better_stays():
    for better, worse in itertools.permutations(RENIN):
        table = answer((0, f"{LISINOPRIL} {LOSARTAN}"), (9, ""), wanted=[better, worse])
        assert [*table.query("selected").index] == [better]
        assert f"({better}, recommended)" in table.loc[worse, "withheld"]
        assert table.loc[better, "withheld"] == ""


@pytest.mark.parametrize(
    ("timeline", "on_lithium"),
    [
        ([(0, f"{LITHIUM} {LISINOPRIL}"), (400, ""), (800, "")], True),
        ([(0, LITHIUM), (400, f"{AMOXICILLIN} l/D07AA02"), (800, "")], True),
        ([(0, LITHIUM), (100, METFORMIN), (300, "")], True),
        ([(0, LITHIUM), (100, METFORMIN), (400, "")], False),
        ([(0, LITHIUM), (100, "unread:blend"), (400, "")], False),
        ([(0, LITHIUM), (2000, "")], False),
        ([(0, LITHIUM), (30, LITHIUM), (2000, "")], True),
        ([(0, LITHIUM)], True),
    ],
)
def test_how_long_a_drug_is_current(timeline, on_lithium):
    assert withheld(*timeline) == (RENIN | DIURETICS if on_lithium else set())


def test_a_short_course_ends():
    labels = ("C03DA04",)
    assert withheld((0, CLARITHROMYCIN), (30, ""), labels=labels) == {*labels}
    assert withheld((0, CLARITHROMYCIN), (31, ""), labels=labels) == set()


def test_current_drugs_has_unreadable_drugs_and_never_the_answer():
    record = visits([(0, f"{LOSARTAN} unread:blend l/S01ED01"), (9, f"{AMLODIPINE} {METFORMIN}")])

    def current(*labels):
        taken = current_drugs(record, np.array([1, 0]), *labels)
        assert taken.dtype == bool
        return [{*np.array(record.vocabularies["medication"])[row]} for row in taken.toarray()]

    assert current() == [{LOSARTAN, "unread:blend"}, set()]
    assert current(LABELS) == [{LOSARTAN, "unread:blend", METFORMIN}, {"unread:blend"}]
    assert withheld((0, VERAPAMIL)) == set()


def test_only_rules_on_local_codes_apply_to_local_drugs():
    table = answer((0, f"l/S01ED01 l/{LITHIUM}"), (9, ""), wanted=["C08DA", "C09AA"])
    assert table.loc[["C08DA", "C09AA"], "selected"].all()
    assert "moderate with S01ED01 timolol" in table.loc["C08DA", "interactions"]


def test_limits_on_severity_and_a_users_list():
    pairs = ("C07AB", "C03AA", "unknown"), ("C07AB", "C08DA", "unknown"), ("C07", "C08D", "major")
    rules = Interactions("mine", [Interaction(*pair, "") for pair in pairs], {})
    check = SafetyCheck(rules, load_contraindications())
    assert check.source.startswith("mine; ehr-jax contraindications")
    wanted = ["C07AB", "C09AA", "C09CA", "C03AA", "C08DA"]
    table = answer((0, ""), wanted=wanted, check=check)
    assert {*table.query("selected").index} == {"C07AB", "C09AA", "C03AA"}
    assert table.loc["C08DA", "withheld"].startswith("major")
    assert "Dual renin" in table.loc["C09CA", "withheld"]
    assert table.loc["C03AA", "interactions"].startswith("unknown with C07AB")
    assert selected((0, ""), wanted=wanted, check=check, max_severity="major") == {*wanted[:3]}
    assert selected((0, ""), wanted=wanted, check=check, max_severity="none") == {*wanted[:2]}
    for partner, allowed_from in ("C03CA", 1), ("C03DA", 2), ("C09CA", 3):
        for level, limit in enumerate(["none", "minor", "moderate", "major"]):
            found = selected((0, ""), wanted=["C09AA", partner], max_severity=limit)
            assert (partner in found) == (level >= allowed_from)
    with pytest.raises(UserError, match="Unknown severity"):
        answer((0, ""), max_severity="severe")


def test_what_would_be_blocked_of_a_real_prescription():
    record = visits([(0, "icd10:Z3490")], [(0, "")], [(0, METOPROLOL), (9, "")])
    given = [{"C09AA", "C08CA"}, {"C07AB", "C07AG", "C08CA"}, {"C07AB", "C08DB"}]
    sets = np.array([[label in each for label in LABELS] for each in given])
    first, second, third = (
        {*np.array(LABELS)[row]} for row in CHECK.review(record, record.last, LABELS).blocked(sets)
    )
    assert first == {"C09AA"} and third == {"C08DB"} and len(second) == 1 and second < BETA


def test_no_examples_and_no_codes():
    review = CHECK.review(visits([(0, "")]), np.zeros(0, int), LABELS)
    margins = np.zeros((0, len(LABELS)))
    assert review.notes(margins, review.select(margins))["withheld"].shape == margins.shape


def plain_conditions(timeline):
    rules, today = CHECK.contraindications, timeline[-1][0]
    shown = [
        {name for word in text.split() if "icd" in word for name in rules.shown_by(*parsed(word))}
        for _, text in timeline
    ]

    def coded(name):
        condition = rules.conditions[name]
        for (day, _), names in zip(timeline[::-1], shown[::-1], strict=True):
            if names & {*condition.ended_by}:
                return False
            if name in names:
                return today - day <= condition.days
        return False

    return {
        name
        for name in set().union(*shown)
        if coded(name)
        and not any(map(coded, rules.conditions[name].unless))
        and all(map(coded, rules.conditions[name].only_with))
    }


def plain_drugs(timeline):
    *earlier, (today, own) = [
        (day, [word for word in text.split() if "icd" not in word]) for day, text in timeline
    ]
    short = {AMOXICILLIN, CLARITHROMYCIN}
    current = {drug for drug in own if not drug.startswith(LABELS)}
    for at, (day, drugs) in enumerate(earlier):
        later = {drug for _, listed in earlier[at + 1 :] for drug in listed} - short
        for drug in {*drugs} - later:
            group = next((c for c in ("C03D", "C07", "C08D", "C09") if drug.startswith(c)), "-")
            replaced = any(other.startswith(group) for other in later)
            repeated = any(drug in listed for _, listed in earlier[:at])
            if drug in short:
                lasts = 30
            elif later:
                lasts = -1 if replaced else 365
            else:
                lasts = np.inf if repeated else 3 * 365
            current |= {drug} if today - day <= lasts else set()
    return current


def plain_ruled_out(timeline):
    conditions, drugs = plain_conditions(timeline), plain_drugs(timeline)

    def contraindicated(drug):
        concerns = CHECK.contraindications.concerns(drug)
        found = (each for name in conditions for each in concerns.get(name, ()))
        return any(each.action == "withhold" and not each.members for each in found)

    own = {drug for drug in drugs if drug.startswith(LABELS)}
    stopped = {drug for drug in own if contraindicated(drug) or contraindicated(drug[:5])}
    ruled_out = {label for label in LABELS if contraindicated(label)}
    for label in LABELS:
        continuing = any(drug.startswith(label) for drug in own - stopped)
        for drug in drugs - (own if continuing else stopped):
            if any(rule.severity == "major" for rule in CHECK.interactions.between(label, drug)):
                ruled_out.add(label)
    return ruled_out


@pytest.mark.parametrize("seed", range(2))
def test_the_check_equals_a_plain_twin_that_never_sees_later_visits(seed):
    rng = random.Random(seed)
    words = (
        "icd10:Z3401 icd9:V221 icd10:Z370 p/icd9:741 icd10:E875 icd9:2767 icd10:I442 icd10:Z950 "
        "icd10:R001 icd10:J45 icd10:I456 icd9:42731 icd10:N186 p/icd10:0TY00Z0 icd10:I10 C03DB02 "
        f"{LISINOPRIL} {LOSARTAN} {METOPROLOL} {ATENOLOL} {VERAPAMIL} {LITHIUM} {AMOXICILLIN} "
        f"{CLARITHROMYCIN} {METFORMIN} {RIFAMPIN} C03DA01 unread:blend"
    ).split()
    patients = []
    for _ in range(40):
        gaps = rng.choices([0, 1, 30, 60, 190, 365, 800], k=rng.randint(1, 7))
        own = rng.sample(words, 9)
        texts = [" ".join(rng.sample(own, rng.randint(0, 4))) for _ in gaps]
        patients.append(list(zip(itertools.accumulate(gaps), texts, strict=True)))
    record = visits(*patients)
    rows = np.array(rng.choices(range(len(record)), k=120))
    review, taken = (
        CHECK.review(record, rows, LABELS),
        current_drugs(record, rows, LABELS).toarray(),
    )
    margins = np.random.default_rng(seed).normal(size=review.ruled_out.shape)
    chosen = review.select(margins)
    reasons = review.notes(margins, chosen)["withheld"] != ""
    assert 0.1 < review.ruled_out.mean() < 0.9
    for example, row in enumerate(rows):
        timeline = patients[record.patient[row]][: record.position[row] + 1]
        assert {*np.array(record.vocabularies["medication"])[taken[example]]} == plain_drugs(
            timeline
        )
        assert {*np.array(LABELS)[review.ruled_out[example]]} == plain_ruled_out(timeline)
    major = CHECK.interactions.matrix(LABELS, min_severity="major")
    np.testing.assert_array_equal(reasons, review.ruled_out | chosen @ major)
    np.testing.assert_array_equal(chosen, (margins >= 0) & ~reasons)


@pytest.mark.parametrize("most_to_branch", [0, 5, 16])
def test_best_sets_equal_exhaustive_search(most_to_branch, monkeypatch):
    monkeypatch.setattr(selection, "_MOST_TO_BRANCH", most_to_branch)
    rng = np.random.default_rng(most_to_branch)
    margins, conflicts = rng.random((20, 9)) - 0.2, np.triu(rng.random((9, 9)) < 0.4, 1)
    conflicts |= conflicts.T
    sets = np.array([*itertools.product([False, True], repeat=9)])
    sets = sets[~((sets @ conflicts) & sets).any(axis=1)]
    best = sets[(margins @ sets.T).argmax(axis=1)]
    np.testing.assert_array_equal(selection.best_sets(margins, margins > 0, conflicts), best)
    np.testing.assert_array_equal(
        selection.best_set(margins[0], margins[0] > 0, conflicts), best[0]
    )
