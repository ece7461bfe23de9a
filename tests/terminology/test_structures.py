"""The model-labelled structures against two references, and a user's own table."""

import subprocess
import sys

import pandas as pd
import pytest
from rdkit import Chem, rdBase

from ehr_jax.errors import UserError
from ehr_jax.terminology.formulary import data_rows
from ehr_jax.terminology.structures import label_structures

OWN = {row["ingredient"]: row["smiles"] for row in data_rows("structures.csv")}
COMMON = (
    "C02AB01 C02AC01 C02CA01 C02CA04 C02DB02 C02DC01 C02DD01 C03AA03 C03AA04 C03BA04 C03BA08 "
    "C03BA11 C03CA01 C03CA02 C03CA04 C03DA01 C03DA04 C03DB01 C03DB02 C07AA05 C07AA07 C07AB02 "
    "C07AB03 C07AB07 C07AB09 C07AG01 C07AG02 C08CA01 C08CA04 C08CA05 C08DA01 C08DB01 C09AA01 "
    "C09AA02 C09AA03 C09AA05 C09CA01 C09CA03 C09CA04 C09CA06 C09CA08 A10BA02 A10BB01 A10BB07 "
    "A10BB12 A10BF01 A10BG02 A10BG03 A10BH01 A10BK01 A10BK03 A10BX02 A10BX03"
)


def connectivity(smiles):
    with rdBase.BlockLogs():
        molecule = Chem.MolFromSmiles(smiles)
        return molecule and Chem.MolToInchiKey(molecule)[:14]


def test_every_structure_is_in_a_reference_under_its_name(open_data):
    central = pd.read_csv(open_data / "reference/drugs_drugcentral/structures.csv.gz").dropna()
    clinpgx = pd.read_csv(open_data / "reference/drugs_clinpgx/drugs.tsv.gz", sep="\t")
    clinpgx = clinpgx[["Name", "SMILES"]].dropna()
    keys = dict(zip(central["name"].str.lower(), central["inchikey"].str[:14], strict=True))
    smiles = dict(zip(clinpgx["Name"].str.lower(), clinpgx["SMILES"], strict=True))
    others = {row["ingredient"]: row["other_names"] for row in data_rows("ingredients.csv")}

    def references(name):
        names = [name, f"{name} medoxomil", *others[name].split(";")]
        found = {keys[each] for each in names if each in keys}
        return found | {connectivity(smiles[each]) for each in names if each in smiles}

    assert [name for name in OWN if connectivity(OWN[name]) not in references(name) - {None}] == []


def test_every_structure_parses_and_the_common_drugs_have_one():
    assert len(OWN) == len(data_rows("structures.csv"))
    assert all(Chem.MolFromSmiles(smiles) for smiles in OWN.values())
    assert all(label_structures(COMMON.split(), 1))


def test_a_class_stands_for_its_commonest_members():
    found = label_structures(["C07AB", "C07AB03", "A10A", "local:x"], 2)
    assert found == [[OWN["metoprolol"], OWN["atenolol"]], [OWN["atenolol"]], [], []]


def test_a_users_table_comes_first(tmp_path):
    path = tmp_path / "mine.csv"
    path.write_text(
        "ATC code;Drug name;SMILES\nc07ab02;;CCO\n;Aspirin 81 mg;CCN\n;Novelol;CCS\nC03CA;;\n"
        ";lisinopril / hydrochlorothiazide;CCF\n"
    )
    found = label_structures(["C07AB", "B01AC", "local:novelol", "C03CA", "C09AA"], 1, str(path))
    assert found == [["CCO"], ["CCN"], ["CCS"], [OWN["furosemide"]], [OWN["lisinopril"]]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("atc,smiles\nC07AB02,C1CC\n", "'C1CC', given for C07AB02, is not a valid SMILES"),
        ("name,smiles\nmetoprolol,CC O\n", "'CC O', given for metoprolol, is not a valid SMILES"),
        ("atc,smiles\nC7,CCO\n", "'C7' is not an ATC code"),
        ("atc,smiles\n,CCO\n", "names no drug"),
        ("id,smiles\n1,CCO\n", "no column atc or name"),
        ("atc,formula\nC07AB02,CCO\n", "no column smiles"),
        ("atc,smiles\nN02BE01,CCO\n", "no structure for any of the labels"),
    ],
)
def test_a_faulty_table_is_explained(tmp_path, text, message):
    (tmp_path / "mine.csv").write_text(text)
    with pytest.raises(UserError, match=message):
        label_structures(["C07AB"], 3, str(tmp_path / "mine.csv"))


def test_a_missing_rdkit_gives_the_install_command():
    # In a new process, because a lazy import that has once succeeded is never tried again.
    program = (
        "import sys; sys.modules['rdkit'] = None;"
        "from csrec_jax.baselines.molecules import MoleculeConfig, label_molecules;"
        "label_molecules(['C07AB'], MoleculeConfig())"
    )
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    error = result.stderr.splitlines()[-1]
    assert "UserError" in error and 'pip install ".[molecules]"' in error
