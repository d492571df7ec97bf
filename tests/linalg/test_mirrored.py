"""Matrices that store each coupling once, against SciPy's products."""

import numpy as np
import pytest
import scipy.sparse as sp
import torch
from samples import distance, fields, noise

from neuralhelm.linalg.mirrored import MirroredStencil, is_upper
from neuralhelm.linalg.stencil import compact_offsets, cross_offsets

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
