"""Users' own tables. The NDCs and RxCUIs here are invented."""

import pytest

from ehr_jax.errors import UserError
from ehr_jax.terminology.drugs import DrugMapper
from ehr_jax.terminology.routes import SYSTEMIC


@pytest.fixture
def mapper_for(tmp_path):
    def build(*lines):
        path = tmp_path / "map.csv"
        path.write_text("\n".join(lines) + "\n", encoding="utf-8")
        return DrugMapper(path)

    return build


@pytest.mark.parametrize(
    "spellings",
    [
        ["00904198861", "0904-1988-61", "00904-1988-61", "0904198861", "904198861", "904198861.0"],
        ["12345067890", "12345-678-90", "1234567890", " 12345067890 "],
        ["12345678901", "12345-6789-1", "1234567891"],
    ],
)
def test_every_spelling_of_an_ndc_finds_every_other(mapper_for, spellings):
    for listed in spellings:
        mapper = mapper_for("ndc,atc", f"{listed},C07AB02", ",C09AA03")
        assert {mapper.map(ndc=given).codes for given in spellings} == {("C07AB02",)}, listed


def test_ten_digits_that_could_be_two_products_map_to_neither(mapper_for):
    mapper = mapper_for("ndc,atc", "1234-5678-90,C07AB02", "12345-678-90,C09AA03")
    assert mapper.map(ndc="1234567890").codes == ()
    assert mapper.map(ndc="12345067890").codes == ("C09AA03",)


def test_placeholders_are_no_drug_even_if_listed(mapper_for):
    mapper = mapper_for("ndc,rxcui,atc", "0,0,C07AB02", "00904198861,5,C09AA03")
    for placeholder in ("0", "00000000000", "0.0", "", None):
        assert mapper.map(ndc=placeholder, rxcui=placeholder).codes == ()
    assert mapper.map(ndc="0", name="atenolol").codes == ("C07AB03",)


def test_ndcs_that_start_alike_stay_apart(mapper_for):
    mapper = mapper_for("ndc,atc", "00904198861,C07AB02", "00904198862 , a03fa01 ")
    found = [mapper.map(ndc=f"0090419886{last}").codes for last in "123"]
    assert found == [("C07AB02",), ("A03FA01",), ()]


def test_precedence_and_code_systems(mapper_for):
    mapper = mapper_for("ndc,rxcui,name,atc", "11,,,C01AA05", ",22,,C01BD01", ",,aspirin,N02BA01")
    assert mapper.map(ndc="11", rxcui="22", name="aspirin", atc="C07").codes == ("C07",)
    assert mapper.map(ndc="11", rxcui="22", name="aspirin").codes == ("C01AA05",)
    assert mapper.map(ndc="99", rxcui="22.0", name="aspirin").codes == ("C01BD01",)
    assert mapper.map(ndc="99", rxcui="99", name="Aspirin EC 81").codes == ("N02BA01",)
    assert mapper.map(ndc="99", name="atenolol").codes == ("C07AB03",)
    assert mapper.code_systems == {"ndc", "rxcui"}
    assert mapper_for("name,atc", "x,C07").code_systems == DrugMapper().code_systems == set()


def test_listed_names_are_matched_like_the_formularys(mapper_for):
    mapper = mapper_for(
        "drug,atc_code",
        "Tensofix  ,C09CA01",
        "Duofix,C09CA01+C03AA03",
        "insulin,A10AB01",
        "saline,B05BB01",
    )
    assert mapper.map(name="TENSOFIX 50 mg in saline").codes == ("C09CA01",)
    assert mapper.map(name="tensofix/amlodipine").codes == ("C09CA01", "C08CA01")
    assert mapper.map(name="duofix").codes == ("C03AA03", "C09CA01")
    assert mapper.map(name="insulin glargine").codes == ("A10AE04",)
    assert mapper.map(name="tensofixa").codes == mapper.map(name="tensofix placebo").codes == ()


def test_the_route_settles_ties(mapper_for):
    mapper = mapper_for("ndc,atc", "1,S01ED01", "1,C07AA06", "1,C07BA06", "2,C07AA06", "3,S01ED01")
    assert mapper.map(ndc="1", route="PO") == mapper.map(ndc="1") == (("C07AA06",), SYSTEMIC)
    assert mapper.map(ndc="1", route="OU") == (("S01ED01",), "eye")
    assert mapper.map(ndc="1", name="timolol 0.5% drops") == (("S01ED01",), "eye")
    assert mapper.map(ndc="2", route="OU") == (("C07AA06",), "eye")
    assert mapper.map(ndc="3") == (("S01ED01",), "eye")


def test_the_tables_route_stands_in_for_the_orders(mapper_for):
    mapper = mapper_for("ndc,route,atc", "1,OPHTHALMIC,S01ED01", "1,OPHTHALMIC,C07AA06")
    assert mapper.map(ndc="1") == (("S01ED01",), "eye")


def test_a_plain_tablet_is_not_every_combination(mapper_for):
    classes = ["C03AA", "C03AX", "C03EA", "C07BB", "C09BA", "C09DA"]
    mapper = mapper_for("ndc,atc4", *(f"1,{each}" for each in classes), "2,C09BA")
    assert mapper.map(ndc="1").codes == ("C03AA",)
    assert mapper.map(ndc="2").codes == ("C09BA",)


def test_one_code_for_each_named_ingredient(mapper_for):
    mapper = mapper_for(
        "ndc,atc4,ingredient,atc5",
        "1,C03AA,hydrochlorothiazide,C03AA03",
        "1,C09CA,hydrochlorothiazide / losartan,",
        "2,N02BA,aspirin,N02BA01",
        "2,B01AC,aspirin,B01AC06",
        "2,A01AD,aspirin,A01AD05",
        "2,N02BA,inventol,",
        "3,C07AA,timolol,C07AA06",
        "3,S01ED,timolol,S01ED01",
        "3,S01EC,dorzolamide,S01EC03",
        "4,C01CA,dopamine,C01CA04",
        "4,V06DC,glucose,V06DC01",
        "5,,atenolol,",
    )
    assert mapper.map(ndc="1").codes == ("C03AA03", "C09CA01")
    assert mapper.map(ndc="2").codes == ("B01AC06",)
    assert mapper.map(ndc="3") == (("S01EC03", "S01ED01"), "eye")
    assert mapper.map(ndc="4").codes == ("C01CA04",)
    assert mapper.map(ndc="5").codes == ("C07AB03",)


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (["ndc,atc", "1,beta blocker"], "column atc: 'beta blocker'"),
        (["ndc,atc", "9.04199E+08,C07AB02"], r"column ndc: '9.04199E\+08'"),
        (["ndc,atc", "0904-1988,C07AB02"], "column ndc: '0904-1988'"),
        (["rxcui,atc", "RX1,C07AB02"], "column rxcui: 'RX1'"),
        (["ndc,price", "1,2"], "no column atc"),
        (["id,atc", "1,C07AB02"], "no column ndc, rxcui or name"),
        (["ndc,atc"], "no ATC code"),
        (["ndc,atc", "0,C07AB02"], "no row with both"),
    ],
)
def test_a_bad_table_fails_at_once(mapper_for, lines, message):
    with pytest.raises(UserError, match=f"map.csv.*{message}"):
        mapper_for(*lines)


def test_a_missing_table_fails_at_once(tmp_path):
    with pytest.raises(UserError, match=r"absent\.csv"):
        DrugMapper(tmp_path / "absent.csv")
