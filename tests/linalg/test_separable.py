"""The separable inverse and the contraction, against dense Kronecker products."""

import itertools
from dataclasses import dataclass, replace

import numpy as np
import pytest
import scipy.sparse as sp
import torch
from samples import distance, fields, noise

from neuralhelm.linalg.contraction import Stack, Weights, contract
from neuralhelm.linalg.dispatch import plain_forms
from neuralhelm.linalg.modes import Modes
from neuralhelm.linalg.separable import Gate, PlaneModes, SeparableInverse
from neuralhelm.support.memory import CPU

CLASSES = 5


def mass_and_stiffness(rng, size, is_folded):
    """Neither is symmetric, so a missing transpose shows."""
    bands = abs(np.subtract.outer(range(size), range(size)))
    pair = np.stack([bands == 0, 2 * (bands == 0) - (bands == 1)]) + 0.08 * (bands <= 1) * noise(rng, 2, size, size)
    return (pair + pair[:, ::-1, ::-1]) / 2 if is_folded else pair


@dataclass(frozen=True)
class Case:
    """Sizes are those of z, y and x, with z first wherever it lies in the grid."""

    axis: int
    along_y: np.ndarray
    along_x: np.ndarray
    folded: tuple[bool, bool]
    terms: np.ndarray
    planes: slice
    tables: np.ndarray | None
    classes: np.ndarray

    @classmethod
    def random(cls, rng, sizes, axis=0, folded=(False, True), planes=None, gated=False):
        planes, terms = planes or slice(0, sizes[0]), 0.1 * noise(rng, 2, 2, 2, sizes[0])
        terms[:, 0, 0] += [[3], [-1]]
        terms[0, [0, 1], [1, 0]] += 1
        count = planes.stop - planes.start
        pairs = (mass_and_stiffness(rng, *each) for each in zip(sizes[1:], folded, strict=True))
        classes = rng.integers(CLASSES, size=(2, count, *sizes[1:]), dtype=np.uint8)
        return cls(axis, *pairs, folded, terms, planes, noise(rng, 2, count, CLASSES) if gated else None, classes)

    @property
    def sizes(self):
        return self.terms.shape[-1], len(self.along_y[0]), len(self.along_x[0])

    def fields(self, rng, count):
        return fields(rng, count, *self.sizes).movedim(1, 1 + self.axis).contiguous()

    def inverse(self, terms=None, tables=None):
        pairs = zip((self.along_y, self.along_x), self.folded, strict=True)
        modes = PlaneModes(self.axis, *(Modes.of(K, M, is_folded=is_folded) for (M, K), is_folded in pairs), CPU)
        gates = []
        if self.tables is not None:
            gates = map(Gate, single(self.tables) if tables is None else tables, torch.from_numpy(self.classes))
        return SeparableInverse(modes, single(self.terms) if terms is None else terms, self.planes, *gates)

    def expected(self, b, transposed=False):
        matrix = 0
        for with_y, with_x in np.ndindex(2, 2):
            main, upper = self.terms[:, with_y, with_x]
            T = np.diag(main) + np.diag(upper[:-1], 1) + np.diag(upper[:-1], -1)
            matrix = matrix + np.kron(T, np.kron(self.along_y[with_y], self.along_x[with_x]))
        gates = np.zeros((2, *self.sizes), complex)
        gates[:, self.planes] = 1
        if self.tables is not None:
            gates[:, self.planes] = np.take_along_axis(self.tables[:, :, None], self.classes, 3)
        way_in, way_out = gates[::-1] if transposed else gates
        b = np.moveaxis(np.asarray(b), 1 + self.axis, 1) * way_in
        x = np.linalg.solve(matrix.T if transposed else matrix, b.reshape(len(b), -1).T).T.reshape(b.shape)
        return np.moveaxis(way_out * x, 1, 1 + self.axis)


def single(values):
    return torch.from_numpy(values).to(torch.complex64)


@pytest.mark.usefixtures("either_form")
@pytest.mark.parametrize("axis", range(3))
@pytest.mark.parametrize("folded", list(itertools.product([False, True], repeat=2)), ids=str)
@pytest.mark.parametrize("sizes", [(4, 6, 7), (3, 19, 4), (2, 3, 35)], ids=str)
def test_it_inverts_the_kronecker_sum_and_its_transpose(rng, sizes, axis, folded):
    case = Case.random(rng, sizes, axis, folded)
    inverse, b = case.inverse(), case.fields(rng, 3)
    given = b.clone()
    assert distance(inverse(b), case.expected(b)) < 1e-5
    assert distance(inverse.transposed()(b), case.expected(b, transposed=True)) < 1e-5
    assert torch.equal(b, given)


@pytest.mark.usefixtures("either_form")
@pytest.mark.parametrize("axis", range(3))
@pytest.mark.parametrize("gated", [False, True], ids=["open", "gated"])
@pytest.mark.parametrize("planes", [slice(0, 6), slice(0, 2), slice(2, 5), slice(5, 6)], ids=str)
def test_gates_are_shut_outside_their_planes(rng, axis, gated, planes):
    case = Case.random(rng, (6, 5, 7), axis, planes=planes, gated=gated)
    inverse, b, base = case.inverse(), case.fields(rng, 2), case.fields(rng, 2)
    assert distance(inverse(b.conj()), case.expected(b.conj_physical())) < 1e-5
    assert distance(inverse.transposed()(b, base=base.clone()) - base, case.expected(b, transposed=True)) < 1e-5


@pytest.mark.usefixtures("several_threads")
@pytest.mark.parametrize("axis", range(3))
@pytest.mark.parametrize("sizes", [(7, 33, 34), (5, 32, 49), (4, 1, 16), (1, 17, 2)], ids=str)
def test_the_kernels_match_the_plain_forms_on_wider_planes(rng, sizes, axis):
    case = Case.random(rng, sizes, axis, (sizes[1] > 1, axis > 0), gated=True)
    inverse, b, base = case.inverse(), case.fields(rng, 2), case.fields(rng, 2)
    with plain_forms():
        expected = inverse(b, base=base.clone())
    assert distance(inverse(b, base=base), expected) < 1e-5


@pytest.mark.usefixtures("either_form")
@pytest.mark.parametrize(("axis", "planes"), [(0, slice(0, 5)), (1, slice(1, 4)), (2, slice(2, 5))], ids=str)
@pytest.mark.parametrize("name", ["b", "base", "terms", "tables"])
def test_gradients_match_differences_of_the_dense_solve(rng, axis, planes, name):
    case = Case.random(rng, (5, 4, 7), axis, planes=planes, gated=True)
    b, base, weights = (case.fields(rng, 2).numpy() for _ in range(3))
    point = {"b": b, "base": base, "terms": case.terms, "tables": case.tables}
    direction = 1e-6 * noise(rng, *point[name].shape)

    def value(b, base, **parts):
        return (weights * (base + replace(case, **parts).expected(b))).sum().real

    ahead, behind = (value(**point | {name: point[name] + sign * direction}) for sign in (1, -1))
    given = {key: single(values).clone().requires_grad_(key == name) for key, values in point.items()}
    x = case.inverse(given["terms"], given["tables"])(given["b"], base=given["base"])
    (single(weights) * x).sum().real.backward()
    assert np.vdot(given[name].grad.numpy(force=True), direction).real == pytest.approx((ahead - behind) / 2, rel=1e-3)


@pytest.mark.usefixtures("several_threads")
@pytest.mark.parametrize("adds", [False, True], ids=["writes", "adds"])
@pytest.mark.parametrize(
    ("offsets", "channels"),
    [
        ([(0, 0, 0)], [(0, 0, 0)]),
        ([(0, 0, 0), (-2, 0, 0), (0, 1, 0), (0, 0, -1), (1, 0, -1)], [(1, 0, 2), (1, 1, 0), (2, 2, 1)]),
        (list(itertools.product((-1, 0, 1), repeat=3)), list(np.ndindex(3, 3, 3))),
    ],
    ids=["one", "some", "all"],
)
@pytest.mark.parametrize(("nodes", "places"), [((5, 6, 7), (4, 3, 5)), ((3, 19, 35), (4, 17, 18))], ids=str)
def test_a_contraction_matches_einsum(rng, nodes, places, offsets, channels, adds):
    def sparse(*shape):
        return rng.standard_normal(shape) * (rng.random(shape) < 0.4)

    counts = np.max(channels, 0) + 1
    z, y, x = ({step: sparse(*each) for step in range(-2, 2)} for each in zip(counts, places, nodes, strict=True))
    source, target = Stack.empty(offsets, nodes), Stack.empty(channels, places)
    source.values[:], target.values[:] = noise(rng, source.values.size), noise(rng, target.values.size)
    expected = adds * target.arrays.astype(complex)
    for (dz, dy, dx), array in zip(offsets, source.arrays, strict=True):
        whole = np.einsum("aiz,bjy,ckx,zyx->abcijk", z[dz], y[dy], x[dx], array, optimize=("greedy", 10**7))
        expected += [whole[channel] for channel in channels]
    along = [lambda step, each=each: Weights.of(sp.csr_array(np.concatenate(each[step]))) for each in (z, y, x)]
    contract(source, along, target, adds=adds)
    assert distance(target.arrays, expected) < 1e-6
