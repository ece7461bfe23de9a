"""Greedy equivalence search (Chickering, 2002) with the linear-Gaussian BIC.

A state is a CPDAG: the class of DAGs with one skeleton and one set of colliders. The forward phase
inserts the best edge while the score rises, and the backward phase then deletes likewise.
"""

import heapq
import itertools
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

# A variable with less residual variance is determined by the others, as a duplicate is.
_DETERMINED = 1e-6
_RIDGE = 1e-10


class _Move(NamedTuple):
    """Inserts or deletes x → y. `given` is the clique of y's neighbours that act as its parents."""

    cost: float
    x: int
    y: int
    given: tuple[int, ...]


class _Graph:
    """A partially directed graph. `neighbours` are joined by undirected edges."""

    def __init__(self, count: int) -> None:
        self.parents: list[set[int]] = [set() for _ in range(count)]
        self.neighbours: list[set[int]] = [set() for _ in range(count)]
        self.adjacent: list[set[int]] = [set() for _ in range(count)]

    def cliques(self, nodes: set[int]) -> Iterator[tuple[int, ...]]:
        """Yields every clique among these nodes, including the empty one."""
        yield ()
        for first in sorted(nodes):
            later = {node for node in nodes & self.adjacent[first] if node > first}
            yield from ((first, *rest) for rest in self.cliques(later))

    def allows_insertion(self, move: _Move) -> bool:
        """Whether `given` blocks every semi-directed path from y to x."""
        reached, frontier = {move.x, *move.given}, [move.x]
        while frontier:
            node = frontier.pop()
            new = (self.parents[node] | self.neighbours[node]) - reached
            if move.y in new:
                return False
            reached |= new
            frontier += new
        return True

    def insert(self, move: _Move) -> None:
        """Applies Chickering's Insert operator."""
        _, x, y, given = move
        for node in {x, *given} - self.adjacent[x]:
            self._orient(node, y)
        self.adjacent[x].add(y)
        self.adjacent[y].add(x)

    def delete(self, move: _Move) -> None:
        """Applies Chickering's Delete operator."""
        _, x, y, given = move
        for links in self.parents, self.neighbours, self.adjacent:
            links[x].discard(y)
            links[y].discard(x)
        for node in (self.neighbours[y] & self.adjacent[x]) - {*given}:
            self._orient(y, node)
            if node in self.neighbours[x]:
                self._orient(x, node)

    def complete(self) -> None:
        """Makes it a CPDAG: only colliders keep their arrows, and Meek's rules add the rest."""
        for y, parents in enumerate(self.parents):
            for x in [x for x in parents if len(parents - self.adjacent[x]) == 1]:
                parents.remove(x)
                self.neighbours[x].add(y)
                self.neighbours[y].add(x)
        settled = False
        while not settled:
            settled = True
            for x, neighbours in enumerate(self.neighbours):
                for y in [y for y in neighbours if self._compelled(x, y)]:
                    self._orient(x, y)
                    settled = False

    def _compelled(self, x: int, y: int) -> bool:
        sides = itertools.combinations(self.neighbours[x] & self.parents[y], 2)
        return (
            not self.parents[x] <= self.adjacent[y]
            or any(x in self.parents[between] for between in self.parents[y])
            or any(a not in self.adjacent[b] for a, b in sides)
        )

    def _orient(self, x: int, y: int) -> None:
        self.neighbours[x].discard(y)
        self.neighbours[y].discard(x)
        self.parents[y].add(x)


class _Search:
    def __init__(self, correlation: np.ndarray, samples: int, candidates: list[set[int]]) -> None:
        self.correlation, self.samples, self.candidates = correlation, samples, candidates
        self.graph = _Graph(len(correlation))

    def gains(self, xs: list[int], y: int, parents: set[int]) -> list[float]:
        """The rise in BIC when each of `xs` joins y's parents, from their partial correlation."""
        known, asked = sorted(parents), [y, *xs]
        rows = self.correlation[known]
        slopes = np.linalg.solve(rows[:, known] + _RIDGE * np.eye(len(known)), rows[:, asked])
        residual = self.correlation[asked][:, asked] - rows[:, asked].T @ slopes
        variances = np.where(residual.diagonal() > _DETERMINED, residual.diagonal(), np.inf)
        explained = residual[0, 1:] ** 2 / (variances[0] * variances[1:])
        fit = -self.samples * np.log(np.maximum(1 - explained, _RIDGE))
        return ((fit - np.log(self.samples)) / 2).tolist()

    def insertions(self, y: int) -> Iterator[_Move]:
        """Yields the insertions of an edge into y. A move's cost is the fall in BIC."""
        graph = self.graph
        apart = sorted(self.candidates[y] - graph.adjacent[y])
        for given in graph.cliques(graph.neighbours[y]):
            others = graph.neighbours[y] - {*given}
            if xs := [x for x in apart if others.isdisjoint(graph.adjacent[x])]:
                gains = self.gains(xs, y, graph.parents[y] | {*given})
                yield from (_Move(-gain, x, y, given) for x, gain in zip(xs, gains, strict=True))

    def deletions(self, y: int) -> Iterator[_Move]:
        """Yields the deletions of an edge into y."""
        graph = self.graph
        for x in graph.parents[y] | graph.neighbours[y]:
            for given in graph.cliques(graph.neighbours[y] & graph.adjacent[x]):
                (gain,) = self.gains([x], y, (graph.parents[y] | {*given}) - {x})
                yield _Move(gain, x, y, given)

    def climb(
        self,
        moves_into: Callable[[int], Iterator[_Move]],
        apply: Callable[[_Move], None],
        allows: Callable[[_Move], bool] = lambda move: True,
    ) -> None:
        """Takes the best allowed move until none helps. Moves are rescored only where it acted."""
        graph, moves = self.graph, {}
        stale = set(range(len(graph.parents)))
        while True:
            for y in stale:
                moves[y] = sorted(move for move in moves_into(y) if move.cost < 0)
            best = next(filter(allows, heapq.merge(*filter(None, moves.values()))), None)
            if best is None:
                return
            before = [({*a}, {*b}) for a, b in zip(graph.parents, graph.neighbours, strict=True)]
            apply(best)
            graph.complete()
            stale = {best.x, best.y, *graph.neighbours[best.x], *graph.neighbours[best.y]}
            stale |= {
                y for y, was in enumerate(before) if was != (graph.parents[y], graph.neighbours[y])
            }


def equivalence_search(
    covariance: Float[np.ndarray, "variables variables"], samples: int, candidates: int = 0
) -> Bool[np.ndarray, "causes effects"]:
    """Returns the adjacency matrix of the CPDAG that best explains a covariance matrix.

    An undirected edge is two arcs, and a constant variable has no edge.

    With `candidates`, two variables may only be joined if each is among that many of the other's
    strongest correlates.
    """
    spread = np.sqrt(np.where(covariance.diagonal() > 0, covariance.diagonal(), np.inf))
    correlation = covariance / np.outer(spread, spread)
    itself = np.eye(len(correlation), dtype=bool)
    order = np.argsort(np.where(itself, 1, -abs(correlation)), axis=1, kind="stable")
    near = order.argsort(axis=1) < (candidates or len(correlation))
    partners = [set(np.flatnonzero(row).tolist()) for row in near & near.T & ~itself]

    search = _Search(correlation, samples, partners)
    graph = search.graph
    search.climb(search.insertions, graph.insert, graph.allows_insertion)
    search.climb(search.deletions, graph.delete)
    arcs = np.zeros_like(itself)
    for y in range(len(arcs)):
        arcs[list(graph.parents[y] | graph.neighbours[y]), y] = True
    return arcs
