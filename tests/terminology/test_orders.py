"""Drug orders by name, through the formulary."""

import random
import string
import subprocess
import sys

import pytest

from ehr_jax import terminology
from ehr_jax.errors import UserError
from ehr_jax.terminology.atc import class_sites, is_atc
from ehr_jax.terminology.drugs import DrugMapper
from ehr_jax.terminology.formulary import load_formulary
from ehr_jax.terminology.orders import DILUENTS, read_order
from ehr_jax.terminology.routes import LOCAL_SITES, SYSTEMIC, SYSTEMIC_ROUTES

LABEL_CLASSES = ("C02", "C03", "C07", "C08", "C09", "A10")


@pytest.fixture(scope="module")
def mapper():
    return DrugMapper()


@pytest.mark.parametrize(
    ("name", "route", "codes", "site"),
    [
        ("Metoprolol Tartrate  ", "PO/NG", "C07AB02", SYSTEMIC),
        ("Metoclopramide", "IV", "A03FA01", SYSTEMIC),
        ("HydrALAZINE", "IV", "C02DB02", SYSTEMIC),
        ("hydrOXYzine", "PO", "N05BB01", SYSTEMIC),
        ("Diltiazem Extended-Release", "PO", "C08DB01", SYSTEMIC),
        ("FRUSEMIDE40MG TABS", None, "C03CA01", SYSTEMIC),
        ("Furosémide 2,5 mg", None, "C03CA01", SYSTEMIC),
        ("Norvasc™ (amlodipine besylate)", None, "C08CA01", SYSTEMIC),
        ("Losartan Potassium", "PO", "C09CA01", SYSTEMIC),
        ("Dexamethasone Sodium Phosphate", "IV", "H02AB02", SYSTEMIC),
        ("Vitamin D 2,000 units", "PO", "A11CC", SYSTEMIC),
        # Combinations and diluents
        ("lisinopril/HCTZ 20-12.5", None, "C09AA03 C03AA03", SYSTEMIC),
        ("Exforge HCT", "PO", "C08CA01 C09CA03 C03AA03", SYSTEMIC),
        ("Co-amilofruse 5/40", "oral", "C03DB01 C03CA01", SYSTEMIC),
        ("niCARdipine 40 mg in 0.9% Sodium Chloride", None, "C08CA04", SYSTEMIC),
        ("esmolol gtt", None, "C07AB09", SYSTEMIC),
        ("Sodium Chloride 0.9%  Flush", "IV", "B05XA03", SYSTEMIC),
        ("Unknownol in 0.9% sodium chloride", "IV", "", SYSTEMIC),
        # Routes
        ("Timolol Maleate 0.5%", "BOTH EYES", "S01ED01", "eye"),
        ("Timolol Maleate 0.5%", None, "S01ED01", "eye"),
        ("timolol 0.5% ophth soln", "MISC", "S01ED01", "eye"),
        ("timolol eye drops", "Topical", "S01ED01", "eye"),
        ("Timoptic", None, "S01ED01", "eye"),
        ("dorzolamide-timolol", None, "S01EC03 S01ED01", "eye"),
        ("timolol", None, "C07AA06", SYSTEMIC),
        ("timolol 10 mg OD", "PO", "C07AA06", SYSTEMIC),
        ("minoxidil 5% foam", None, "D11AX01", "skin"),
        ("diltiazem 2% cream", None, "C05AE03", "skin"),
        ("nifedipine 0.2% gel", None, "", "skin"),
        ("Clonidine Patch 0.1 mg/24 hr", "TP", "C02AC01", SYSTEMIC),
        ("Nitroglycerin Ointment 2%", "TP", "C01DA02", SYSTEMIC),
        ("Vancomycin", "PO", "A07AA09", SYSTEMIC),
        ("Vancomycin", "IV", "J01XA01", SYSTEMIC),
        ("albuterol", None, "R03AC02", "inhaled"),
        ("Chlorhexidine Gluconate", "ORAL", "A01AB03", "mouth"),
        # Insulins
        ("Insulin", "SC", "A10A", SYSTEMIC),
        ("Insulin (Glargine)", "SC", "A10AE04", SYSTEMIC),
        ("Insulin Human Regular", "IV", "A10AB01", SYSTEMIC),
        ("insulin human NPH", "SC", "A10AC01", SYSTEMIC),
        ("NovoLIN 70/30", "SC", "A10AD01", SYSTEMIC),
        ("insulin isophane 70 UNT/ML / insulin, regular 30 UNT/ML", None, "A10AD01", SYSTEMIC),
        ("insulin lispro protamine-lispro", "SC", "A10AD04", SYSTEMIC),
        ("insulin syringe-needle U-100", None, "", SYSTEMIC),
        # Named, but not given
        ("lisinopril or placebo", "PO", "", SYSTEMIC),
        ("lidocaine without epinephrine", "SC", "N01BB02", SYSTEMIC),
        ("aspirin-free acetaminophen", "PO", "N02BE01", SYSTEMIC),
        ("amlodipine free base", "PO", "C08CA01", SYSTEMIC),
        ("Propra", "PO", "", SYSTEMIC),
        (None, None, "", SYSTEMIC),
    ],
)
def test_orders(mapper, name, route, codes, site):
    assert mapper.map(name=name, route=route) == (tuple(codes.split()), site)


def test_diabetes130_columns(mapper):
    single = {
        "metformin": "A10BA02",
        "repaglinide": "A10BX02",
        "nateglinide": "A10BX03",
        "chlorpropamide": "A10BB02",
        "glimepiride": "A10BB12",
        "acetohexamide": "A10BB31",
        "glipizide": "A10BB07",
        "glyburide": "A10BB01",
        "tolbutamide": "A10BB03",
        "pioglitazone": "A10BG03",
        "rosiglitazone": "A10BG02",
        "acarbose": "A10BF01",
        "miglitol": "A10BF02",
        "troglitazone": "A10BG01",
        "tolazamide": "A10BB05",
        "insulin": "A10A",
    }
    combined = [
        "glyburide-metformin",
        "glipizide-metformin",
        "glimepiride-pioglitazone",
        "metformin-rosiglitazone",
        "metformin-pioglitazone",
    ]
    for column in [*single, *combined]:
        assert mapper.map(name=column).codes == tuple(single[each] for each in column.split("-"))
    assert mapper.map(name="examide").codes == mapper.map(name="citoglipton").codes == ()


def test_an_atc_value_is_taken_as_it_is(mapper):
    assert mapper.map(atc=" c09ba03 ", name="aspirin") == (("C09BA03",), SYSTEMIC)
    assert mapper.map(atc="C07AA06", route="OU") == (("C07AA06",), "eye")
    assert mapper.map(atc="C02AC01", route="TP") == (("C02AC01",), SYSTEMIC)
    assert mapper.map(atc="S01ED01") == (("S01ED01",), "eye")
    with pytest.raises(UserError, match="'C7AB02' is not an ATC code"):
        mapper.map(atc="C7AB02")


def test_the_tables_are_well_formed():
    formulary, routes = load_formulary(), {*LOCAL_SITES, *SYSTEMIC_ROUTES}
    assert len(formulary.ingredients) >= 600
    assert formulary.ingredients.keys() >= DILUENTS
    for each in formulary.ingredients.values():
        assert each.codes and all(map(is_atc, each.codes.values())), each.name
        assert routes >= {*each.codes, *each.absorbed_at}, each.name
        assert SYSTEMIC not in each.codes or class_sites(each.codes[SYSTEMIC]) == (SYSTEMIC,)
    for words, product in formulary.products.items():
        assert product.route in {None, *routes}, words
        assert read_order(" ".join(words)).ingredients == product.ingredients, words


def test_a_local_route_gives_no_label_unless_the_drug_is_absorbed(mapper):
    labelled = {
        (name, site)
        for name in load_formulary().ingredients
        for site in LOCAL_SITES
        if any(code.startswith(LABEL_CLASSES) for code in mapper.map(name=name, route=site).codes)
    }
    assert labelled == {
        ("clonidine", "skin"),
        ("etripamil", "nose"),
        ("insulin regular", "inhaled"),
    }


def label_names():
    return [
        " ".join(words)
        for words, product in load_formulary().products.items()
        if product.route is None
        and any(
            each.codes.get(SYSTEMIC, "").startswith(LABEL_CLASSES) for each in product.ingredients
        )
    ]


def test_strengths_forms_diluents_and_case_change_nothing(mapper):
    rng = random.Random(0)
    noise = ["10 mg", "2.5MG", "HCl", "sodium", "(ER)", "tab", "in D5W", "*NF*", "q12h", "\t"]
    for name in label_names():
        text = " ".join([rng.choice(["", "24 HR", "*NF*"]), name, *rng.sample(noise, 3)])
        text = "".join(rng.choice([letter, letter.upper()]) for letter in text)
        assert mapper.map(name=text, route="PO") == mapper.map(name=name, route="PO"), text


def test_prefixes_and_near_spellings_never_match(mapper):
    rng, known = random.Random(1), load_formulary().products
    for name in filter(str.isalpha, label_names()):
        at, letter = rng.randrange(len(name)), rng.choice(string.ascii_lowercase)
        for near in (name[:-1], name[1:], name + letter, name[:at] + letter + name[at + 1 :]):
            assert (near,) in known or not mapper.map(name=near).codes, near


def test_any_text_gives_valid_distinct_codes(mapper):
    rng = random.Random(2)
    pieces = [word for name in load_formulary().products for word in name]
    pieces += ["%", "/", "in", "no", "free", "eye", "70/30", "\x00", "µg", "İ", "٣", "💊"] * 100
    for _ in range(3000):
        name, route = (" ".join(rng.choices(pieces, k=rng.randrange(size))) for size in (8, 3))
        codes, site = mapper.map(name=name, route=route, ndc=route, rxcui=name)
        assert all(map(is_atc, codes)) and len(set(codes)) == len(codes), name
        assert site in (SYSTEMIC, *LOCAL_SITES)


def test_importing_loads_no_table_and_no_jax():
    script = (
        "import sys, ehr_jax.terminology as t;"
        "from ehr_jax.terminology import drugs, formulary, icd, interactions;"
        "assert 'jax' not in sys.modules and not formulary.load_formulary.cache_info().currsize;"
        "print(t.fingerprint())"
    )
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert result.stdout.strip() == terminology.fingerprint(), result.stderr


def test_the_fingerprint_follows_the_tables(tmp_path, monkeypatch):
    monkeypatch.setattr(terminology, "__file__", str(tmp_path / "__init__.py"))
    (tmp_path / "ingredients.csv").write_text("atenolol,C07AB03")
    before = terminology.fingerprint()
    (tmp_path / "ingredients.csv").write_text("atenolol,C07AB02")
    assert terminology.fingerprint() != before
