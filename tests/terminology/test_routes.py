import pytest

from ehr_jax.terminology.routes import LOCAL_SITES, SYSTEMIC, parse_route, site_of


def route_site(route):
    return site_of(parse_route(route))


ROUTES = {
    SYSTEMIC: "PO;PO/NG;IV DRIP;SC;ED;PR;SL;TD;J TUBE;by mouth;per os;PO OD;Nasogastric tube;"
    "nasal gastric tube;Topical patch;sub-cutaneous;as directed;MISC; ;",
    "eye": "OU;OD;os ;BOTH EYES;Left Eye;Ophthalmic;topical (eye);Intravitreal injection",
    "ear": "AU;AS;BOTH EARS;Otic",
    "nose": "NU;NAS;Intranasal;each nostril",
    "skin": "TP;Topical;Cutaneous;External",
    "inhaled": "IH;NEB;Oral inhalation;Nebulised",
    "mouth": "Swish & Spit;Mouth/Throat;Oromucosal",
    "vagina": "VG;Vaginal",
    "irrigation": "IRR;DWELL;Intravesical",
    "joint": "Intra-articular",
}


@pytest.mark.parametrize("site", ROUTES)
def test_hospitals_words(site):
    routes = ROUTES[site].split(";")
    assert {route: route_site(route) for route in routes} == dict.fromkeys(routes, site)


def test_a_missing_route_is_systemic():
    assert route_site(None) == SYSTEMIC


def test_a_site_is_its_own_site():
    assert all(route_site(site) == site for site in (SYSTEMIC, *LOCAL_SITES))
