"""SafeDrug's molecule encoder: message passing over Weisfeiler-Lehman fingerprints."""

from collections.abc import Hashable, Iterable, Sequence
from typing import Any

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PyTree
from scipy import sparse

from csrec_jax.baselines.molecules import atom_owners, directed_bonds, sum_atoms
from ehr_jax.layers.sparse import chunk_rows, sparse_product, take_rows
from ehr_jax.terminology.structures import chemistry

_RADIUS = 2


def fingerprint_graphs(molecules: Sequence[Any]) -> PyTree:
    """Returns the molecules, with their hydrogens, as one graph of atoms.

    `fingerprints` numbers each atom's neighbourhood within two bonds, and `counts` says how many
    atoms have each fingerprint. `neighbours` is the adjacency matrix, with self-loops.
    """
    molecules = [chemistry().AddHs(molecule) for molecule in molecules]
    (senders, receivers), bonds = directed_bonds(molecules)
    atoms = [atom for molecule in molecules for atom in molecule.GetAtoms()]
    nodes = _numbered((atom.GetSymbol(), atom.GetIsAromatic()) for atom in atoms)
    edges = _numbered(bond.GetBondType() for bond in bonds)
    for _ in range(_RADIUS):
        arcs = list(zip(senders.tolist(), receivers.tolist(), edges, strict=True))
        incoming: list[list[tuple[int, int]]] = [[] for _ in atoms]
        for sender, receiver, edge in arcs:
            incoming[receiver].append((nodes[sender], edge))
        edges = _numbered((frozenset((nodes[a], nodes[b])), edge) for a, b, edge in arcs)
        nodes = _numbered(
            (node, *sorted(pairs)) for node, pairs in zip(nodes, incoming, strict=True)
        )
    adjacency = sparse.csr_array((np.ones(len(bonds)), (receivers, senders)), (len(atoms),) * 2)
    return {
        "fingerprints": np.array(nodes, np.int32),
        "counts": np.bincount(nodes).astype(np.int32),
        "neighbours": chunk_rows(adjacency + sparse.eye_array(len(atoms), format="csr")),
        **atom_owners(molecules),
    }


def _numbered(keys: Iterable[Hashable]) -> list[int]:
    numbers: dict[Hashable, int] = {}
    return [numbers.setdefault(key, len(numbers)) for key in keys]


class FingerprintEncoder(nn.Module):
    """Encodes molecules by layers of X ← (I + A) relu(X W + b), and then a sum over atoms.

    Each sum is divided by a constant, its mean number of terms. That only rescales the weights,
    and keeps the sigmoid that follows from starting saturated.
    """

    width: int
    layers: int

    @nn.compact
    def __call__(self, graphs: PyTree) -> Float[Array, "molecules width"]:
        neighbours = graphs["neighbours"]
        terms = neighbours["sizes"].mean()
        shape = len(graphs["counts"]), self.width
        atoms = self.param("table", nn.initializers.normal(1.0), shape)
        for layer in range(self.layers):
            atoms = nn.relu(nn.Dense(self.width, name=f"layer_{layer}")(atoms)) / terms
            if layer == 0:  # Atoms share fingerprints, so the first map runs on the table.
                atoms = take_rows(atoms, graphs["fingerprints"])
            if layer < self.layers - 1:
                atoms = sparse_product(neighbours, neighbours, atoms)
        # The last messages are only summed, so each atom counts once for each receiver.
        return sum_atoms(atoms * neighbours["sizes"], graphs) / jnp.mean(graphs["sizes"])
