"""Binary trees whose leaves are the V tokens.

A tree is an array `children[V - 1, 2]`: the left and right child of each inner node. The root is node 0.
A child c >= 0 is an inner node, and a child c < 0 is the token ~c.
"""

import heapq

import numpy as np


def huffman(counts_V: np.ndarray) -> np.ndarray:
    """Return the tree with the shortest mean path, by joining the two rarest subtrees until one is left."""
    children = np.empty((len(counts_V) - 1, 2), np.int64)
    heap = [(count, ~token) for token, count in enumerate(counts_V.tolist())]
    heapq.heapify(heap)
    for node in reversed(range(len(children))):
        (left_count, left), (right_count, right) = heapq.heappop(heap), heapq.heappop(heap)
        children[node] = left, right
        heapq.heappush(heap, (left_count + right_count, node))
    return children


def balanced(size: int, random: np.random.Generator) -> np.ndarray:
    """Return a complete tree with the tokens placed at random."""
    return np.concatenate([np.arange(1, size - 1), ~random.permutation(size)]).reshape(-1, 2)


def learned(counts_V: np.ndarray, vectors_VD: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Return a tree in which similar tokens share a subtree, and each node divides its tokens' total count evenly.

    This follows Mnih and Hinton (2008), with two-means in place of their mixture of two Gaussians. All the nodes of
    a level are divided at once.
    """
    unit_VD = vectors_VD / np.maximum(np.linalg.norm(vectors_VD, axis=1, keepdims=True), 1e-12)
    tokens = random.permutation(len(counts_V))  # those that are not yet leaves, node by node
    sizes = np.array([len(tokens)])
    levels: list[np.ndarray] = []
    nodes = 1
    while len(tokens):
        order, sizes = _bisect(unit_VD[tokens], counts_V[tokens], sizes)
        tokens = tokens[order]
        inner = sizes > 1
        levels.append(np.where(inner, nodes + inner.cumsum() - 1, ~tokens[sizes.cumsum() - 1]))
        nodes += int(inner.sum())
        tokens, sizes = tokens[inner.repeat(sizes)], sizes[inner]
    return np.concatenate(levels).reshape(-1, 2)


def _bisect(
    points: np.ndarray, counts: np.ndarray, sizes: np.ndarray, rounds: int = 8
) -> tuple[np.ndarray, np.ndarray]:
    """Divide each run of `sizes` points in two. Return the new order of the points, and the sizes of the halves."""
    starts = sizes.cumsum() - sizes
    run = np.arange(len(sizes)).repeat(sizes)
    weighted = (points * counts[:, None]).astype(np.float32)

    def halves(order: np.ndarray) -> np.ndarray:
        # A point goes left if its middle is before the run's. The first always is, and the last never.
        ordered = counts[order]
        before = ordered.cumsum() - ordered
        goes_left = 2 * (before - before[starts][run]) + ordered < np.add.reduceat(ordered, starts)[run]
        left = np.add.reduceat(goes_left.astype(np.int64), starts)
        return np.stack([left, sizes - left], 1).ravel()

    order = np.arange(len(points))
    for _ in range(rounds):
        half_sizes = halves(order)
        cuts = half_sizes.cumsum() - half_sizes
        means = np.add.reduceat(weighted[order], cuts) / np.add.reduceat(counts[order], cuts)[:, None]
        direction = (means[1::2] - means[::2]).astype(np.float32)
        order = np.lexsort((np.einsum("pd,pd->p", points, direction[run]), run))
    return order, halves(order)


def paths(children: np.ndarray) -> np.ndarray:
    """Return the edges from each token's leaf up to the root, padded with -1.

    Edge 2 p leads left from node p, and edge 2 p + 1 leads right.
    """
    child = children.ravel()
    edges = np.arange(len(child), dtype=np.int32)
    edge_above = np.full(2 * len(children) + 1, -1, np.int32)  # nodes from the front, tokens from the back
    edge_above[child] = edges
    edge = edge_above[~np.arange(len(children) + 1)]
    steps = []
    while (edge >= 0).any():
        steps.append(edge)
        edge = edge_above[np.maximum(edge, 0) // 2]
    return np.stack(steps, 1)
