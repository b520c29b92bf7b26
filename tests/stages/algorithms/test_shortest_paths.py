import numpy as np
import pytest

from stages.algorithms.shortest_paths import ShortestPaths


@pytest.mark.parametrize("seed", range(30))
def test_distances_equal_those_of_plain_relaxation_also_with_cycles_and_ties(seed):
    random, nodes = np.random.default_rng(seed), 40
    onward = np.arange(1, nodes)
    before = np.where(random.random(nodes - 1) < 0.7, onward - 1, random.integers(0, onward))
    source = np.concatenate([[0], before, random.integers(0, nodes, 60)])
    target = np.concatenate([[0], onward, random.integers(1, nodes, 60)])
    weight = np.append(0, random.integers(0, 4, len(source) - 1))
    expected = np.append(0, np.full(nodes - 1, 10**9))
    for _ in range(nodes):
        np.minimum.at(expected, target, expected[source] + weight)

    paths = ShortestPaths(source, target)
    distance, tree = paths.solve(weight, paths.lightest_edges(weight))

    assert distance.tolist() == expected.tolist()
    path = paths.path_to(nodes - 1, tree)
    assert source[path].tolist() == [0, *target[path[:-1]]]
    assert weight[path].sum() == expected[-1]
