"""The molecules of the labels, and their BRICS fragments, for SafeDrug and MoleRec."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PyTree
lazy from rdkit.Chem import BRICS

from csrec_jax.baselines.losses import DrugLossConfig
from ehr_jax.settings import require_at_least, require_fraction
from ehr_jax.terminology.structures import chemistry, label_structures

LEARNED_START = nn.initializers.normal(0.3)


@dataclasses.dataclass(frozen=True)
class MoleculeConfig(DrugLossConfig):
    """The settings that SafeDrug and MoleRec share, beyond those of their loss.

    Attributes:
        width: The width of the vectors of codes, atoms and drugs.
        layers: The number of layers in the molecule encoder.
        dropout: The dropout rate on each code's embedding, and on MoleRec's atoms.
        molecules_per_label: A class of drugs is represented by at most this many of its members.
        smiles_file: A table of ATC codes or drug names, and their SMILES.
    """

    width: int = 64
    layers: int = 2
    dropout: float = 0.5
    molecules_per_label: int = 3
    smiles_file: str = ""

    def __post_init__(self) -> None:
        super().__post_init__()
        require_at_least(self, 1, "width", "layers", "molecules_per_label")
        require_fraction(self, "dropout")


class Molecules(NamedTuple):
    """The molecules of a run's labels, and their fragments.

    Attributes:
        whole: The molecules, as rdkit's objects. There may be none.
        fragments: Their distinct fragments, as rdkit's objects.
        shares: Each molecule's weight in each label's mean.
        holds: Which fragments each label's molecules have. After the real fragments comes a
            stand-in for each label with no known structure, so that no row is empty.
    """

    whole: list[Any]
    fragments: list[Any]
    shares: Float[np.ndarray, "labels molecules"]
    holds: Bool[np.ndarray, "labels all_fragments"]

    @property
    def priors(self) -> dict[str, np.ndarray]:
        """The arrays that a model reads. `known` says which labels have a structure."""
        shares = {"shares": self.shares} if self.whole else {}
        return {"holds": self.holds, "known": self.shares.sum(axis=1) > 0, **shares}


def label_molecules(labels: Sequence[str], config: MoleculeConfig) -> Molecules:
    """Looks up each label's molecules, and splits them into BRICS fragments. It needs rdkit."""
    chem = chemistry()
    members = label_structures(labels, config.molecules_per_label, config.smiles_file)
    whole, uses = _incidence(members)
    molecules = [chem.MolFromSmiles(smiles) for smiles in whole]
    fragments, parts = _incidence([BRICS.BRICSDecompose(molecule) for molecule in molecules])
    sizes = uses.sum(axis=1, keepdims=True)
    stand_ins = np.eye(len(labels), dtype=bool)[:, sizes[:, 0] == 0]
    return Molecules(
        whole=molecules,
        fragments=[chem.MolFromSmiles(smiles) for smiles in fragments],
        shares=(uses / np.maximum(sizes, 1)).astype(np.float32),
        holds=np.hstack([uses @ parts, stand_ins]),
    )


def structure_facts(priors: PyTree, labels: Sequence[str]) -> dict[str, Any]:
    """Reports the labels that have no known structure."""
    unknown = [label for label, known in zip(labels, priors["known"], strict=True) if not known]
    facts: dict[str, Any] = {"labels_without_a_structure": len(unknown)}
    return facts | ({"given_a_learned_vector": ", ".join(unknown)} if unknown else {})


def atom_owners(molecules: Sequence[Any]) -> dict[str, np.ndarray]:
    """Returns each atom's molecule as `owners`, and each molecule's atom count as `sizes`.

    Atoms are numbered molecule by molecule.
    """
    sizes = np.array([molecule.GetNumAtoms() for molecule in molecules])
    owners = np.repeat(np.arange(len(sizes), dtype=np.int32), sizes)
    return {"owners": owners, "sizes": sizes.astype(np.float32)[:, None]}


def directed_bonds(molecules: Sequence[Any]) -> tuple[Int[np.ndarray, "2 arcs"], list[Any]]:
    """Lists each bond in both directions: its sending and receiving atoms, and rdkit's object."""
    ends, bonds, first = [], [], 0
    for molecule in molecules:
        for atom in molecule.GetAtoms():
            for bond in atom.GetBonds():
                ends.append((first + bond.GetOtherAtomIdx(atom.GetIdx()), first + atom.GetIdx()))
                bonds.append(bond)
        first += molecule.GetNumAtoms()
    return np.array(ends, np.int32).reshape(-1, 2).T, bonds


def sum_atoms(atoms: Float[Array, "atoms width"], graphs: PyTree) -> Float[Array, "graphs width"]:
    """Sums the atoms' vectors by molecule. `graphs` holds the result of `atom_owners`."""
    count = len(graphs["sizes"])
    return jax.ops.segment_sum(atoms, graphs["owners"], count, indices_are_sorted=True)


class LabelVectors(nn.Module):
    """Gives each label the mean of its encoded molecules, or a learned vector if it has none."""

    width: int

    @nn.compact
    def __call__(
        self, encoded: Float[Array, "molecules width"] | None, priors: PyTree
    ) -> Float[Array, "labels width"]:
        known = priors["known"]
        learned = self.param("learned", LEARNED_START, (len(known), self.width))
        if encoded is None:
            return learned
        return jnp.where(known[:, None], priors["shares"] @ encoded, learned)


def _incidence(groups: Sequence[Any]) -> tuple[list[str], Bool[np.ndarray, "groups items"]]:
    items = sorted({item for group in groups for item in group})
    table = np.array([[item in group for item in items] for group in groups], bool)
    return items, table.reshape(len(groups), len(items))
