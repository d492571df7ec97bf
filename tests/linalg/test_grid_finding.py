import numpy as np
import pytest
import scipy.sparse as sp
import torch
from samples import dense, distance, fields, helmholtz, noise
from user_matrices import CONVENTIONS

from neuralhelm.linalg.balancing import balance
from neuralhelm.linalg.grid_finding import read_stencil
from neuralhelm.support.memory import CPU


def stencil_of(A, shape=None):
    return read_stencil(sp.csr_array(A, dtype=complex), shape)


@pytest.mark.parametrize("convention", CONVENTIONS)
@pytest.mark.parametrize("shape", [(47, 53), (48, 48), (12, 600), (600, 12), (96, 128)])
def test_finds_the_grid_and_every_entry(convention, shape):
    A = helmholtz(convention, shape)
    stencil = stencil_of(A)
    assert stencil.grid_shape == (shape[::-1] if convention == "column_major" else shape)
    assert abs(stencil.to_csr() - A).max() == 0


def test_duplicates_add_and_stored_zeros_are_ignored():
    A = sp.csr_array(helmholtz("sponge", (20, 23)))
    first = A.indptr[1]
    indices, data = np.r_[300, 0, A.indices], np.r_[0, 1, A.data]
    untidy = sp.csr_array((data, indices, np.r_[0, A.indptr[1:] + 2]), shape=A.shape)
    assert untidy.indptr[1] == first + 2
    assert distance(stencil_of(untidy).to_csr().toarray(), untidy.toarray()) < 1e-15


def test_one_far_entry_makes_it_no_stencil():
    A = sp.lil_array(helmholtz("sponge", (200, 210)))
    A[12346, 30000] = 1
    assert stencil_of(A) is None


@pytest.mark.parametrize("convention", sorted(set(CONVENTIONS) - {"nine_point"}))
def test_flux_forms_become_symmetric_under_any_row_scaling(rng, convention):
    A = helmholtz(convention, (45, 50))
    rows = noise(rng, A.shape[0]) * 10 ** rng.uniform(-3, 3, A.shape[0])
    balanced = balance(stencil_of(sp.diags_array(rows) @ A), torch.complex128, CPU)
    matrix = balanced.stencil.to_csr()
    assert balanced.symmetric
    assert abs(matrix - matrix.T).max() < 1e-12 * abs(matrix).max()


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("convention", ["pml_thin", "nine_point", "identity_rows"])
@pytest.mark.parametrize("obstacles", [0, 0.3])
def test_scaling_recovers_the_inverse(rng, convention, obstacles, transposed):
    A = helmholtz(convention, (22, 25))
    held = rng.random(A.shape[0]) < obstacles
    A = sp.diags_array(1.0 - held) @ A + sp.diags_array(3.0 * held)
    balanced, b = (
        balance(stencil_of(A, (22, 25)), torch.complex128, CPU),
        fields(rng, 1, 22, 25, dtype=torch.complex128),
    )
    matrix = dense(balanced.stencil)

    def solve(rhs, transposed):
        return torch.from_numpy(np.linalg.solve(matrix.T if transposed else matrix, rhs.numpy().ravel())).view(
            rhs.shape
        )

    assert balanced.symmetric == (convention != "nine_point")
    exact = np.linalg.solve((A.T if transposed else A).toarray(), b.numpy().ravel())
    assert distance(balanced.scaling.invert(solve, b, transposed).flatten(), exact) < 1e-10


@pytest.mark.parametrize("shape", [(30, 60), (60, 30), (25, 45), (36, 24), (48, 31), (120, 120)], ids=str)
@pytest.mark.parametrize("steps", [(1, 2), (1, 2, 3), (1, 2, 3, 4), (2,), "one-sided"], ids=str)
def test_a_wide_plane_stencil_is_not_folded_into_a_volume(shape, steps):
    def line(n):
        offsets = [0, *(sign * step for step in ((1,) if steps == "one-sided" else steps) for sign in (-1, 1))]
        matrix = sp.diags_array([1.0] * len(offsets), offsets=offsets, shape=(n, n), format="lil")
        if steps == "one-sided":
            matrix[0, 2] = matrix[-1, -3] = 1
        return matrix

    found = stencil_of(sp.kronsum(line(shape[1]), line(shape[0]))).grid_shape
    assert len(found) == 2 if steps == (2,) else found == shape
