"""MoleRec's molecule encoder: a graph isomorphism network on OGB's atom and bond features."""

from collections.abc import Sequence
from typing import Any

import flax.linen as nn
import jax
import numpy as np
from jaxtyping import Array, Float, PyTree

from csrec_jax.baselines.molecules import atom_owners, directed_bonds, sum_atoms
from ehr_jax.layers.dropout import drop
from ehr_jax.layers.sparse import take_rows


def featured_graphs(molecules: Sequence[Any]) -> PyTree:
    """Returns the molecules as one graph, with one-hot features for its atoms and bonds.

    The bonds' arrays are absent if there is no bond, as in a table of simple salts.
    """
    atoms = [_atom_features(atom) for molecule in molecules for atom in molecule.GetAtoms()]
    graphs = {"atoms": _one_hot(atoms), **atom_owners(molecules)}
    (senders, receivers), bonds = directed_bonds(molecules)
    if bonds:
        features = [
            (bond.GetBondType(), bond.GetStereo(), bond.GetIsConjugated()) for bond in bonds
        ]
        graphs |= {"bonds": _one_hot(features), "senders": senders, "receivers": receivers}
    return graphs


def _atom_features(atom: Any) -> tuple[int, ...]:
    return (
        atom.GetAtomicNum(),
        atom.GetChiralTag(),
        atom.GetTotalDegree(),
        atom.GetFormalCharge(),
        atom.GetTotalNumHs(),
        atom.GetNumRadicalElectrons(),
        atom.GetHybridization(),
        atom.GetIsAromatic(),
        atom.IsInRing(),
    )


def _one_hot(rows: Sequence[tuple[int, ...]]) -> Float[np.ndarray, "rows values"]:
    """A column for each value that occurs, so a product with it sums the features' embeddings."""
    columns = np.array([[int(value) for value in row] for row in rows]).T
    return np.hstack([each[:, None] == np.unique(each) for each in columns], dtype=np.float32)


def _batch_norm(name: str, atoms: Float[Array, "atoms width"]) -> Float[Array, "atoms width"]:
    """Batch normalisation. Every step sees all atoms, so no running average is needed."""
    # Stored runs hold the scale and the bias as 1 × width.
    norm = nn.LayerNorm(
        1e-5, reduction_axes=1, feature_axes=(0, 2), use_fast_variance=False, name=name
    )
    return norm(atoms[None])[0]


class GINLayer(nn.Module):
    """One GIN layer: each atom sums its bonds' messages, and a two-layer network follows."""

    @nn.compact
    def __call__(
        self, atoms: Float[Array, "atoms width"], graphs: PyTree
    ) -> Float[Array, "atoms width"]:
        count, width = atoms.shape
        summed = (1 + self.param("epsilon", nn.initializers.zeros, ())) * atoms
        if "bonds" in graphs:
            bonds = nn.Dense(width, use_bias=False, name="bonds")(graphs["bonds"])
            messages = nn.relu(take_rows(atoms, graphs["senders"]) + bonds)
            summed += jax.ops.segment_sum(
                messages, graphs["receivers"], count, indices_are_sorted=True
            )
        # A bias before a normalisation would cancel.
        hidden = nn.Dense(2 * width, use_bias=False, name="hidden")(summed)
        hidden = nn.relu(_batch_norm("hidden_norm", hidden))
        return _batch_norm("norm", nn.Dense(width, use_bias=False, name="output")(hidden))


class GIN(nn.Module):
    """Encodes each molecule as the mean of its atoms, after several `GINLayer`s."""

    width: int
    layers: int
    dropout: float

    @nn.compact
    def __call__(self, graphs: PyTree) -> Float[Array, "graphs width"]:
        atoms = nn.Dense(self.width, use_bias=False, name="atoms")(graphs["atoms"])
        for layer in range(self.layers):
            atoms = GINLayer(name=f"layer_{layer}")(atoms, graphs)
            atoms = drop(self, nn.relu(atoms) if layer < self.layers - 1 else atoms, self.dropout)
        return sum_atoms(atoms, graphs) / graphs["sizes"]
