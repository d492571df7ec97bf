"""The size of a Cholesky factor, in time near the matrix's own size (Gilbert, Ng and Peyton, 1994)."""

import numpy as np

from neuralhelm.linalg.cpu.runtime import kernel


@kernel
def entries_under_diagonal(starts: np.ndarray, neighbours: np.ndarray) -> int:
    """For a symmetric pattern in compressed rows. A row of the factor is a union of paths up the elimination tree."""
    size = len(starts) - 1
    # Node `size` stands above every root.
    parent, ancestor, span = np.full(size + 1, size), np.full(size + 1, size), np.full(size + 1, 1)
    for row in range(size):
        for node in neighbours[starts[row] : starts[row + 1]]:
            while node < row:
                above, ancestor[node] = ancestor[node], row
                if above == size:
                    parent[node] = row
                    span[row] += span[node]
                node = above

    depth, end, postorder = np.full(size + 1, 0), np.full(size + 1, size), np.full(size, 0)
    for node in range(size - 1, -1, -1):
        depth[node], end[node] = depth[parent[node]] + 1, end[parent[node]] - 1
        postorder[end[node]] = node
        end[parent[node]] -= span[node]

    # In that order, each path is new up to where it meets the row's latest.
    total, latest, merged = 0, np.arange(size), np.arange(size + 1)
    for node in postorder:
        for row in neighbours[starts[node] : starts[node + 1]]:
            if row > node:
                meeting, latest[row] = latest[row], node
                while merged[meeting] != meeting:
                    merged[meeting] = merged[merged[meeting]]
                    meeting = merged[meeting]
                total += depth[node] - depth[meeting]
        merged[node] = parent[node]
    return total
