"""Shortest paths from node 0 of a graph whose weights are not negative, with no loop over nodes.

A tree of paths is summed by pointer jumping, and then every node that has a better edge takes it.
A running minimum carries an improvement along each run of edges from a node to the next, so a
graph of long chains needs few rounds.
"""

import numpy as np

from stages.algorithms.arrays import Ints

_FAR = 1 << 42
"""Longer than any real path, and short enough for a million of them to be summed."""


class ShortestPaths:
    """Edge 0 must lead from node 0 to itself and weigh nothing. Every node must be reachable."""

    def __init__(self, source: Ints, target: Ints) -> None:
        self._source, self._target = source, target
        self._nodes = int(target.max()) + 1
        onward = np.flatnonzero(target == source + 1)[::-1]
        self._chain = np.full(self._nodes, -1)
        """For each node, the first edge from the node before it, or -1."""
        self._chain[target[onward]] = onward

    def lightest_edges(self, weight: Ints) -> Ints:
        """For each node, the first of its incoming edges that weigh least: a tree to start from."""
        least = np.full(self._nodes, np.iinfo(np.int64).max)
        np.minimum.at(least, self._target, weight)
        edges = np.flatnonzero(weight == least[self._target])[::-1]
        tree = np.empty(self._nodes, np.int64)
        tree[self._target[edges]] = edges
        return tree

    def solve(self, weight: Ints, tree: Ints) -> tuple[Ints, Ints]:
        """Each node's distance, and the edge that gives it. An edge of `tree` wins a tie."""
        tree = tree.copy()
        along = np.cumsum(np.where(self._chain < 0, _FAR, weight[self._chain]))
        while True:
            distance = self._summed(weight, tree)
            reached = distance[self._source] + weight
            better = np.flatnonzero(reached < distance[self._target])
            if not len(better):
                return distance, tree
            np.minimum.at(distance, self._target[better], reached[better])
            best = better[reached[better] == distance[self._target[better]]]
            tree[self._target[best]] = best
            is_carried = np.minimum.accumulate(distance - along) + along < distance
            is_carried &= self._chain >= 0
            tree[is_carried] = self._chain[is_carried]

    def path_to(self, node: int, tree: Ints) -> Ints:
        """The edges from node 0 to `node`, in a tree that `solve` gave."""
        nodes, above = np.array([node]), self._source[tree]
        while nodes[-1]:
            nodes, above = np.append(nodes, above[nodes]), above[above]
        return np.asarray(tree[nodes[nodes > 0]][::-1])

    def _summed(self, weight: Ints, tree: Ints) -> Ints:
        """The distances along `tree`. A node in a cycle loses its edge, and is `_FAR` away."""
        above = np.where(tree < 0, 0, self._source[tree])
        distance = np.where(tree < 0, _FAR, weight[tree])
        for _ in range(self._nodes.bit_length()):
            distance += distance[above]
            above = above[above]
            if not above.any():
                return distance
        tree[above[above > 0]] = -1
        return self._summed(weight, tree)
