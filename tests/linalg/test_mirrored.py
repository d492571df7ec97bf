"""Matrices that store each coupling once, against SciPy's products."""

import numpy as np
import pytest
import scipy.sparse as sp
import torch
from samples import distance, fields, noise

from neuralhelm.linalg.balancing import balance
from neuralhelm.linalg.equilibration import evened
from neuralhelm.linalg.mirrored import MirroredStencil, is_upper
from neuralhelm.linalg.scaled_symmetric import ScaledSymmetric
from neuralhelm.linalg.stencil import Stencil, compact_offsets, cross_offsets
from neuralhelm.linalg.system import System, row_sizes
from neuralhelm.support.memory import CPU

pytestmark = pytest.mark.usefixtures("several_threads")


def random_symmetric(rng, offsets, shape, varies=(True, True, True)):
    """The upper planes of a random symmetric matrix, which is constant along some axes, and the matrix."""
    nodes, planes, upper = np.indices(shape), {}, sp.csr_array((np.prod(shape),) * 2, dtype=complex)
    for offset in filter(is_upper, offsets):
        ends = [index + step for index, step in zip(nodes, offset, strict=True)]
        inside = np.all([(end >= 0) & (end < size) for end, size in zip(ends, shape, strict=True)], axis=0)
        planes[offset] = plane = inside * (2 + noise(rng, *np.where(varies, shape, 1)) / 4)
        places = np.flatnonzero(inside), np.ravel_multi_index([end[inside] for end in ends], shape)
        upper += sp.csr_array((plane[inside], places), shape=upper.shape)
    return planes, sp.csr_array(upper + sp.triu(upper, 1).T)


@pytest.mark.usefixtures("either_form")
@pytest.mark.parametrize(
    ("offsets", "shape", "varies"),
    [
        (compact_offsets(3), (4, 5, 19), (True, True, True)),
        (compact_offsets(3), (3, 2, 1), (True, True, True)),
        (compact_offsets(3), (12, 3, 5), (False, True, True)),
        (cross_offsets(3), (7, 6, 16), (True, False, False)),
    ],
)
def test_mirrored_stencil_is_the_symmetric_matrix(rng, offsets, shape, varies):
    upper, matrix = random_symmetric(rng, offsets, shape, varies)
    stencil = MirroredStencil.empty(offsets, shape, torch.complex128)
    for offset, values in upper.items():
        stencil.planes[offsets.index(offset)].numpy()[:] = values
    assert abs(stencil.expanded().to_csr() - matrix).max() == 0
    x, base = (fields(rng, 3, *shape, dtype=torch.complex128) for _ in range(2))
    # One field's NaN must not reach the ends of the fields beside it.
    x[1] = np.nan
    expected = base.flatten(1).numpy() - x.flatten(1).numpy() @ matrix
    assert distance(stencil.apply(x, base=base, sign=-1).flatten(1)[::2], expected[::2]) < 1e-14


SHAPE = (7, 6, 11)
WIDE = tuple(sorted({tuple(far * step for step in offset) for offset in cross_offsets(3) for far in (1, 2)}))


@pytest.fixture
def read(monkeypatch):
    """A system's matrix in the user's units, with small volumes counting as large."""
    monkeypatch.setattr("neuralhelm.linalg.scaled_symmetric._SMALL", 0)

    def read(A):
        system = System.from_sparse(A, SHAPE, compact=True)
        assert abs(system.unit * system.matrix.to_csr() - A).max() < 1e-14 * abs(A).max()
        return system.matrix

    return read


@pytest.mark.usefixtures("either_form")
@pytest.mark.parametrize("offsets", [compact_offsets(3), cross_offsets(3), WIDE], ids=len)
@pytest.mark.parametrize("is_scaled", [False, True])
def test_a_scaled_symmetric_matrix_is_read_compactly(rng, read, offsets, is_scaled):
    symmetric = random_symmetric(rng, offsets, SHAPE)[1]
    rows = noise(rng, symmetric.shape[0]) if is_scaled else np.full(symmetric.shape[0], 3.0)
    matrix = read(sp.csr_array(sp.diags_array(rows) @ symmetric))
    assert isinstance(matrix, ScaledSymmetric)
    assert matrix.scale.ndim == (3 if is_scaled else 1)
    A, (x, base) = matrix.to_csr(), (fields(rng, 2, *SHAPE, dtype=torch.complex128) for _ in range(2))
    for each, expected in ((matrix, A), (matrix.transposed(), A.T)):
        product = base.flatten(1).numpy() - x.flatten(1).numpy() @ expected.T
        assert distance(each.apply(x, base=base, sign=-1).flatten(1), product) < 1e-14
        single = x.to(torch.complex64)
        product = single.flatten(1).numpy() @ expected.T
        assert distance(each.apply(single, dtype=torch.complex128).flatten(1), product) < 1e-14

    ours, plain = (balance(each, torch.complex64, CPU) for each in (matrix, matrix.expanded()))
    assert ours.stencil is matrix.rounded
    assert distance(ours.stencil.expanded().coefficients, plain.stencil.coefficients.numpy()) < 1e-6
    assert distance(ours.scaling.before.diagonal, plain.scaling.before.diagonal.numpy()) < 1e-6
    assert any(ours.scaling.before.diagonal.stride()) == is_scaled
    for flag in (False, True):
        found, expected = (each.scaling.invert(lambda b, transposed: b, single, flag) for each in (ours, plain))
        assert found.dtype == torch.complex64
        assert distance(found, expected.numpy()) < 1e-6


@pytest.mark.parametrize("flaw", ["asymmetric", "periodic", "held", "cut"])
@pytest.mark.parametrize("node", [0, 77, 14 * 11 + 3, 28 * 11 - 1, 41 * 11])
def test_other_matrices_stay_plain_stencils(rng, read, flaw, node):
    A = random_symmetric(rng, compact_offsets(3), SHAPE)[1].tolil()
    first, beside = node - node % 11, node + (1 if node % 11 < 10 else -1)
    if flaw == "asymmetric":
        A[node, A.rows[node][0] if node else 66] *= 1 + 1e-11
    elif flaw == "periodic":
        A[first, first + 10] = A[first + 10, first] = 1
    elif flaw == "held":
        A[node, node] = 1e20
    else:
        A[node, beside] = A[beside, node] = 0
    assert isinstance(read(A.tocsr()), Stencil)


@pytest.mark.parametrize("size", [1e-25, 1e25])
def test_rows_beyond_single_precision_stay_a_plain_stencil(rng, read, size):
    sides = sp.diags_array(np.repeat(size ** (np.arange(-3, 4).clip(0) / 3), 66))
    symmetric = random_symmetric(rng, cross_offsets(3), SHAPE)[1]
    assert isinstance(read(sp.csr_array(sides @ symmetric @ sides)), Stencil)


@pytest.mark.usefixtures("either_form")
def test_uneven_rows_are_found_in_either_storage(rng, read):
    symmetric = random_symmetric(rng, cross_offsets(3), SHAPE)[1]
    assert evened(read(symmetric), None) is None
    matrix = read(sp.csr_array(sp.diags_array(10 ** rng.uniform(-3, 3, symmetric.shape[0])) @ symmetric))
    for each in (matrix, matrix.transposed(), matrix.expanded()):
        sizes = row_sizes(sp.diags_array(evened(each, None)[0].weights.diagonal.numpy().ravel()) @ each.to_csr())
        assert 0.7 < sizes.min() <= sizes.max() < 1 + 1e-12
