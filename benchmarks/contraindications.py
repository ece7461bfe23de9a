"""Agreement of the drug-disease rules with the contraindications on US drug labels.

    python -m benchmarks.contraindications --data_dir=FOLDER [--rules=FILE]

FOLDER holds `reference`, as for the tests. A label states a contraindication when its text has one
of the phrases below. The rules' answer is what the safety check does with that ingredient, for a
patient who has just been given a typical code for the condition. Phrases and codes are
model-labelled.
"""

import argparse
import re
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from benchmarks.terminology_agreement import ANTIHYPERTENSIVE
from csrec_jax.safety import SafetyCheck
from ehr_jax import readers
from ehr_jax.cohort.gather import gather_visits
from ehr_jax.terminology.contraindications import Contraindications, load_contraindications
from ehr_jax.terminology.formulary import load_formulary
from ehr_jax.terminology.interactions import load_interactions
from ehr_jax.terminology.routes import SYSTEMIC

LABELS = "reference/contraindications/us_labels.csv.gz"


class Concept(NamedTuple):
    """A condition as labels word it, with the codes of a patient who has it in each ICD version."""

    phrase: str
    icd10: str
    icd9: str


CONCEPTS = {
    "pregnancy": Concept("pregnan", "Z3490", "V221"),
    "angioedema": Concept("(history of|idiopathic|experienced) angioedema", "T783XXA", "9951"),
    "hereditary angioedema": Concept("hereditary or idiopathic angioedema", "D841", "2776"),
    "hyperkalaemia": Concept(
        "hyperkalemia|elevated serum potassium|potassium &gt;", "E875", "2767"
    ),
    "hypokalaemia": Concept("hypokalemia \\(|potassium &lt;|electrolyte depletion", "E876", "2768"),
    "hyponatraemia": Concept("electrolyte depletion", "E871", "2761"),
    "hypernatraemia": Concept("abnormal blood sodium", "E870", "2760"),
    "hypovolaemia": Concept("hypovolemi", "E861", "27652"),
    "anuria": Concept("anuri", "R34", "7885"),
    "acute kidney injury": Concept("acute (or chronic )?renal insufficiency", "N179", "5849"),
    "stage 4 kidney disease": Concept(
        "creatinine clearance|chronic renal insuff|impairment of renal|progressive kidney",
        "N184",
        "5854",
    ),
    "kidney failure": Concept(
        "creatinine clearance|chronic renal insuff|impairment of renal|progressive kidney|uremia",
        "N186",
        "5856",
    ),
    "diabetic kidney disease": Concept("diabetic nephropathy|microalbuminuria", "E1121", "25040"),
    "urinary obstruction": Concept("urinary outflow obstruction", "N139", "59960"),
    "heart block": Concept("third.degree|greater.than.(a )?first.degree", "I442", "4260"),
    "first-degree block": Concept("significant first.degree", "I440", "42611"),
    "sick sinus syndrome": Concept("sick.sinus", "I495", "42781"),
    "bradycardia": Concept("bradycardia", "R001", "42789"),
    "pre-excited fibrillation": Concept("accessory bypass", "I456 I4891", "4267 42731"),
    "ventricular tachycardia": Concept(r"\bventricular tachycardia", "I4720", "4271"),
    "long QT syndrome": Concept("long qt", "I4581", "42682"),
    "cardiogenic shock": Concept("cardiogenic shock", "R570", "78551"),
    "hypotension": Concept(
        r"(severe|prolonged) hypotension|hypotension \(|blood pressure (&lt;|less)", "I959", "4589"
    ),
    "decompensated heart failure": Concept(
        "(overt|decompensated|uncontrolled) (cardiac|heart) failure", "I5023", "42823"
    ),
    "reduced ejection fraction": Concept("left ventricular dysfunction", "I5022", "42822"),
    "high-output heart failure": Concept("high-output heart failure", "I5083", ""),
    "acute myocardial infarction": Concept("(acute|recent) myocardial infarction", "I219", "41091"),
    "coronary artery disease": Concept("coronary (artery disease|insufficiency)", "I2510", "41401"),
    "aortic stenosis": Concept("aortic stenosis", "I350", "3950"),
    "rheumatic mitral disease": Concept("mitral valvular rheumatic", "I050", "3940"),
    "coarctation": Concept("coarctation", "Q251", "74710"),
    "arteriovenous shunt": Concept("arteriovenous shunt", "I770", "4470"),
    "critical limb ischaemia": Concept("peripheral arterial circulatory", "I70229", "44022"),
    "pulmonary hypertension": Concept("pulmonary hypertension", "I270", "4160"),
    "asthma": Concept("asthma", "J45909", "49390"),
    "status asthmaticus": Concept("asthma", "J45902", "49391"),
    "COPD": Concept("obstructive (pulmonary|airway) disease", "J449", "496"),
    "pulmonary fibrosis": Concept("pulmonary fibrosis", "J84112", "51631"),
    "phaeochromocytoma": Concept("pheochromocytoma", "E275", "2556"),
    "Addison's disease": Concept("addison|adrenal insufficiency", "E271", "25541"),
    "other adrenal insufficiency": Concept("adrenal insufficiency", "E2740", ""),
    "functional hypoglycaemia": Concept("functional hypoglycemia", "E161", "2511"),
    "hepatic coma": Concept("hepatic coma", "K7291", "0700"),
    "hepatic encephalopathy": Concept("precoma", "K7682", "5722"),
    "liver failure": Concept("(hepatic|liver) (impairment|disease)", "K7210", "570"),
    "hepatitis or cirrhosis": Concept("active hepatic disease|liver impairment", "K7460", "5715"),
    "sulfonamide allergy": Concept("sulfonamide.derived", "Z882", "V142"),
    "egg allergy": Concept("soy or eggs", "Z91012", "V1503"),
    "defective lipid metabolism": Concept("defective lipid", "E783", "2723"),
    "hereditary optic atrophy": Concept("optic atrophy", "H4722", "37716"),
    "glaucoma": Concept("glaucoma", "H409", "3659"),
    "pyloric stenosis": Concept("pyloric stenosis", "K311", "5370"),
}


def label_texts(path: Path) -> dict[str, str]:
    """The joined texts of each antihypertensive's single-ingredient labels, by ATC code."""
    table, ingredients = pd.read_csv(path), load_formulary().ingredients
    names = table["ingredient"].str.removesuffix(" anhydrous").replace("enalaprilat", "enalapril")
    codes = names.map(lambda name: name in ingredients and ingredients[name].code_for(SYSTEMIC))
    kept = codes.astype(str).str.startswith(ANTIHYPERTENSIVE)
    return table[kept].groupby(codes[kept])["label_text"].agg(" ".join).str.lower().to_dict()


def comparison(texts: dict[str, str], rules: Contraindications) -> pd.DataFrame:
    """For each ingredient, concept and ICD version: whether a label states it, and our answer."""
    events = pd.DataFrame(
        {"patient_id": f"{name}/{system}", "system": system, "code": code}
        for name, concept in CONCEPTS.items()
        for system in ("icd10", "icd9")
        for code in getattr(concept, system).split()
    )
    events = events.assign(visit_id=events["patient_id"], time="2020-01-01", kind="diagnosis")
    record, _ = gather_visits(readers.from_dataframe(events).events, systemic_only=True)
    review = SafetyCheck(load_interactions(), rules).review(record, record.last, tuple(texts))
    nothing = review.ruled_out & False
    cautions = review.notes(nothing - 1.0, nothing)["cautions"]
    rows = []
    for example, patient in enumerate(record.patient_ids):
        name, system = patient.split("/")
        for label, (code, text) in enumerate(texts.items()):
            answer = "caution" if cautions[example, label] else "nothing"
            rows.append(
                {
                    "drug": load_formulary().by_code[code].name,
                    "concept": name,
                    "system": system,
                    "stated": bool(re.search(CONCEPTS[name].phrase, text)),
                    "answer": "withhold" if review.ruled_out[example, label] else answer,
                }
            )
    return pd.DataFrame(rows)


def withholding_rules(texts: dict[str, str], rules: Contraindications) -> pd.DataFrame:
    """Each ingredient and condition that withholds it, and whether its label states as much."""
    phrases = {name: [] for name in rules.conditions}
    for concept in CONCEPTS.values():
        for name in rules.shown_by("diagnosis", f"icd10:{concept.icd10.split()[0]}"):
            phrases[name].append(concept.phrase)
    return pd.DataFrame(
        {
            "drug": load_formulary().by_code[code].name,
            "concept": name,
            "stated": any(re.search(phrase, text) for phrase in phrases[name]),
        }
        for code, text in texts.items()
        for name, concerns in rules.concerns(code).items()
        if concerns[0].action == "withhold"
    )


def show(pairs: pd.DataFrame) -> None:
    """Prints the drugs of each concept."""
    for concept, drugs in pairs.groupby("concept")["drug"]:
        print(f"    {concept} ({drugs.nunique()}): {', '.join(drugs.unique())}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data_dir", type=Path, required=True)
    parser.add_argument("--rules", type=Path, help="A file of rules. By default, the project's.")
    arguments = parser.parse_args()
    texts, rules = label_texts(arguments.data_dir / LABELS), load_contraindications(arguments.rules)

    print(f"{rules.source}, against the labels of {len(texts)} ingredients")
    for system, stated in comparison(texts, rules).query("stated").groupby("system"):
        counts = stated["answer"].value_counts().to_dict()
        print(f"{system}: of {len(stated)} stated contraindications, {counts}")
        for answer, pairs in stated.query("answer != 'withhold'").groupby("answer"):
            print(f"  {answer}")
            show(pairs)
    ours = withholding_rules(texts, rules)
    print(
        f"A label states {ours['stated'].sum()} of our {len(ours)} withholding rules. It does not:"
    )
    show(ours.query("not stated"))


if __name__ == "__main__":
    main()
