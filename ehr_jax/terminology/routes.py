"""Where a drug is given, from a route column or from the words of an order."""

import functools
import itertools

from ehr_jax.terminology.words import Words, split_words

SYSTEMIC = "systemic"
# Systemic routes that some drugs have their own ATC code for, such as oral vancomycin.
ORAL, RECTAL, INJECTED, PATCH = "oral", "rectal", "injected", "patch"
SYSTEMIC_ROUTES = (SYSTEMIC, ORAL, RECTAL, INJECTED, PATCH)

# Each route has words that are safe in an order's text, then words that only a route column can
# mean that way ("INH" in an order is isoniazid). The first route that fits wins, so "topical
# eye" is eye, "oral inhalation" is inhaled and "topical patch" is a patch.
_ROUTE_WORDS = {
    "eye": (
        "eye, eyes, eyedrop, eyedrops, ophthalmic, opthalmic, ophth, opth, oph, ophthal, ocular,"
        "intraocular, intravitreal, intracameral, subconjunctival, conjunctival, retrobulbar",
        "ou, o u, eyelid",
    ),
    "ear": ("ear, ears, eardrops, otic, auricular, aural, intratympanic", "au"),
    "nose": ("nasal, intranasal, nasally, nose, nostril, nostrils, nares, nare", "nu, nas, naris"),
    "inhaled": (
        "inhaled, inhalation, inhaler, inhal, inh soln, neb, nebs, nebule, nebules, nebulizer,"
        "nebuliser, nebulized, nebulised, nebulization, nebulisation, mdi, hfa, diskus, respimat,"
        "ellipta, turbuhaler, turbohaler, accuhaler, evohaler, handihaler, respules",
        "ih, inh, inhale, respiratory, aerosol, endotracheal, intratracheal, ett",
    ),
    "vagina": ("vaginal, vaginally, vagina, intravaginal, vag, pessary, intrauterine", "vg, pv"),
    "mouth": (
        "mouthwash, mouth wash, rinse, gargle, swish, lozenge, lozenges, troche, throat, dental,"
        "oromucosal, oral gel, oral paste",
        "mouth throat, mucous membrane, mucous mem, gingival, oropharyngeal",
    ),
    "irrigation": (
        "irrigation, irrig, intravesical, urethral, lock flush, antibiotic lock",
        "irr, bladder, dwell, lock, intracatheter",
    ),
    "joint": ("intraarticular, intra articular, intrabursal, intralesional", ""),
    PATCH: ("patch, patches, transdermal, transderm, tts, ptch", "td"),
    RECTAL: ("rectal, rectally, rectum, suppository, suppositories, supp, enema", "pr"),
    "skin": (
        "topical, topically, cream, crm, ointment, oint, lotion, shampoo, cutaneous, skin, scalp",
        "tp, top, ext, external, externally, dermal, wound, transcutaneous",
    ),
    INJECTED: (
        "iv, ivpb, intravenous, injection, injectable, inj, infusion, drip, vial, intramuscular,"
        "subcutaneous, subcut, bolus, premix",
        "i v, im, i m, sc, s c, sq, subq, sub q, ivp, ivpca, pca, pb, ij,"
        "intravenously, intramuscularly, subcutaneously, parenteral, epidural, intrathecal,"
        "intradermal, intraarterial, intraosseous, intraperitoneal, dialys, dialysis",
    ),
    ORAL: (
        "oral, orally, po, by mouth, tablet, tablets, tab, tabs, capsule, capsules, cap, caps,"
        "caplet, softgel, syrup, elixir, chewable, sublingual, odt",
        "p o, per os, ng, og, ngt, nj, peg, gt, jt, tube, enteral, gastrostomy, jejunostomy, sl,"
        "buccal, nasogastric, orogastric, nasojejunal",
    ),
}
# These mean other things among more words ("PO OD", "as directed"), so they count only alone.
_WHOLE_VALUES = {
    **dict.fromkeys(["od", "os", "o d", "o s", "od os", "op"], "eye"),
    **dict.fromkeys(["ad", "as", "ot"], "ear"),
    **dict.fromkeys(["mm", "mt"], "mouth"),
    **dict.fromkeys(["id", "it", "ed", "io", "ia"], INJECTED),
    "in": "nose",
    "ir": "irrigation",
    "ex": "skin",
    "re": RECTAL,
}
# These hold a word of a route that would otherwise win.
_OVERRIDES = {
    **dict.fromkeys(["sub cutaneous", "under the skin", "skin test"], INJECTED),
    **dict.fromkeys(["nasal tube", "nasal gastric"], ORAL),
}
LOCAL_SITES = ("eye", "ear", "nose", "inhaled", "vagina", "mouth", "irrigation", "joint", "skin")


def site_of(route: str | None) -> str:
    """A route's site: itself if it is one of `LOCAL_SITES`, or else `SYSTEMIC`."""
    return route if route in LOCAL_SITES else SYSTEMIC


@functools.lru_cache(maxsize=4096)
def parse_route(route: str | None) -> str | None:
    """Reads a route column as one of `LOCAL_SITES` or `SYSTEMIC_ROUTES`, or None if unknown."""
    words = split_words(route or "")
    whole = " ".join(words)
    if whole in LOCAL_SITES or whole in SYSTEMIC_ROUTES:
        return whole
    if whole in _WHOLE_VALUES:
        return _WHOLE_VALUES[whole]
    return _first_route(words, _phrases(in_route_column=True))


def route_in_text(words: Words) -> str | None:
    """The route that an order's own words name, if any."""
    return _first_route(words, _phrases(in_route_column=False))


def _first_route(words: Words, phrases: dict[str, tuple[int, str]]) -> str | None:
    text = f" {' '.join(words)} "
    for phrase, route in _OVERRIDES.items():
        if f" {phrase} " in text:
            return route
    pairs = map(" ".join, itertools.pairwise(words))
    found = [phrases[phrase] for phrase in (*words, *pairs) if phrase in phrases]
    return min(found)[1] if found else None


@functools.cache
def _phrases(*, in_route_column: bool) -> dict[str, tuple[int, str]]:
    """The precedence and route of each phrase."""
    return {
        phrase.strip(): (precedence, route)
        for precedence, (route, (anywhere, column_only)) in enumerate(_ROUTE_WORDS.items())
        for phrase in (f"{anywhere},{column_only}" if in_route_column else anywhere).split(",")
    }
