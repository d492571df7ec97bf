"""The large boxes of a dissection as a tree, with the small boxes just below them as its leaves.

Here each ring is sorted in the order in which its nodes are eliminated, and holds each node once. The upper triangle of
a Schur complement then falls into the upper triangles of the fronts above, a run of whole rows into each.
"""

from collections.abc import Iterator

import numpy as np

from neuralhelm.linalg.dissection.outline import Outline
from neuralhelm.linalg.dissection.plan import Plan


class Branch:
    """One box, numbered from zero within its level.

    Attributes
    ----------
    in_parent : (ring place,)
        The place in the parent's front of each node of the sorted ring.
    ring_places : (ring place of the plan,)
        Where in the sorted ring each place of the plan's ring is.
    nodes : (place,)
        The flat grid index of each place in the front.
    """

    def __init__(self, kind: int, number: int, cut_nodes: np.ndarray, parent: "Branch | None", lifts: np.ndarray):
        self.kind, self.number, self.cut = kind, number, len(cut_nodes)
        self.children: list[Branch] = []
        self.in_parent, self.ring_places = np.unique(parent.places()[lifts] if parent else lifts, return_inverse=True)
        self.nodes: np.ndarray = np.concatenate([cut_nodes, parent.nodes[self.in_parent]]) if parent else cut_nodes

    def places(self) -> np.ndarray:
        """Where in the front each place of the plan's front is."""
        return np.concatenate([np.arange(self.cut), self.cut + self.ring_places])

    def owners(self, above: list["Branch"]) -> Iterator[tuple["Branch", slice, np.ndarray]]:
        """Each box of those `above`, from the root down, whose cut holds a run of this ring.

        With it come the run, and the places in its front of the ring from the start of the run on.
        """
        first, places = 0, self.in_parent
        for owner in reversed(above):
            if count := int(places.searchsorted(owner.cut)):
                yield owner, slice(first, first + count), places
            first, places = first + count, owner.in_parent[places[count:] - owner.cut]


def grow_tree(outline: Outline, plan: Plan, depth: int) -> list[list[Branch]]:
    """The boxes of each level down to `depth`."""
    levels: list[list[Branch]] = []
    for kinds, origins in outline.boxes(depth + 1):
        level = []
        for number, (kind, origin) in enumerate(zip(kinds.tolist(), origins.tolist(), strict=True)):
            parent, lifts = None, plan.lifts[:0]
            if levels:
                parent = levels[-1][number * len(levels[-1]) // len(kinds)]
                lifts = plan.lifts[plan.first_lift[parent.kind, len(parent.children)] :][: outline.ring_sizes[kind]]
            cut_nodes = origin + plan.nodes[plan.first_node[kind] :][: outline.cut_sizes[kind]]
            level.append(Branch(kind, number, cut_nodes, parent, lifts))
            if parent:
                parent.children.append(level[-1])
        levels.append(level)
    return levels
