import numpy as np
import pytest
import scipy.io
import scipy.sparse as sp

from neuralhelm import io

BANNER = "%%MatrixMarket matrix coordinate real general\n"
PLAIN = BANNER + "% A remark\n2 2 3\n1 1 350\n2 1 -0.25\n2 2 4.5\n"


@pytest.mark.parametrize(
    ("text", "name"),
    [
        (PLAIN, "A.mtx"),
        (PLAIN, "A.MTX.GZ"),
        (PLAIN.replace(" ", "\N{NO-BREAK SPACE}", 1), "A.mtx"),
        ("\ufeff" + PLAIN, "A.mtx"),
        (PLAIN.replace("350", "3.5D+02").replace("-0.25", "-2.5d-1"), "A.mtx"),
        (PLAIN.replace("4.5", "+4.5").replace("350", "3.5e+2"), "A.mtx"),
        (PLAIN.replace("\n", "\r\n"), "A.mtx"),
        (PLAIN.replace("\n", "\r"), "A.mtx"),
        (PLAIN.replace("\n", " \n\n  ").replace("1 1", "1\t1"), "A.mtx"),
        (PLAIN.replace("350\n", "350 % first\n% more\n").upper(), "A.mtx"),
        (BANNER + "2 2 3\n1 1 3.50e+02\n2 1 -2.50e-01\n2 2 4.50e+00", "A.mtx"),
        (BANNER + "2 2 4\n1 1 300\n1 1 50\n2 1 -.25\n2 2 4.5\n", "A.mtx"),
        ("%%MatrixMarket matrix array real general\n2 2\n3.5D2\n-0.25\n0\n4.5\n", "A.mtx"),
    ],
)
def test_matrices_as_programs_and_people_write_them(saved, text, name):
    assert io.read_matrix(saved(text, name)).toarray().tolist() == [[350, 0], [-0.25, 4.5]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (PLAIN.replace("4.5", "3,5"), "Line 6 .* '2 2 3,5'.* no commas"),
        (PLAIN.replace("350", "350 1.5"), "Line 4 .* write 'complex' in the banner"),
        (PLAIN.replace("real", "complex"), "Line 4 .* one complex value"),
        (PLAIN.replace("real", "integer"), "Line 5 .* write 'real' in the banner"),
        (PLAIN.replace("350", "3.5.0"), "Line 4"),
        (PLAIN.replace("350", "3.5e"), "Line 4"),
        (PLAIN.replace("350", "3.5-102"), "Line 4"),
        (PLAIN.replace("2 1 ", "2 1.5 "), "Line 5"),
        (PLAIN.replace("2 1 ", "3 1 "), "damaged"),
        (PLAIN.replace("2 2 3", "2 2 2"), "damaged"),
        (PLAIN.replace("2 2 3", "2 2"), "rows, columns and entries"),
        (PLAIN.replace("real", "pattern"), "only the pattern"),
        (BANNER.replace("general", "symmetric") + "2 2 3\n1 1 1\n2 1 5\n1 2 5\n", "both triangles"),
        ("%%MatrixMarket matrix array real symmetric\n2 2\n1\n2\n", "2 entries, but .* 3"),
        ("1 1 2\n", "banner"),
        (PLAIN.encode("utf-16"), "UTF-8"),
    ],
)
def test_what_scipy_would_misread_is_refused(saved, text, message):
    with pytest.raises(ValueError, match=message):
        io.read_matrix(saved(text, "A.mtx"))


@pytest.mark.parametrize("form", ["", ".3e", ".6f", ".1f"])
def test_a_file_cut_anywhere_is_never_taken_as_whole(saved, form):
    text = (
        BANNER
        + "2 2 3\n"
        + "".join(f"{at} {value:{form}}\n" for at, value in (("1 1", 1.5), ("2 1", 2.5), ("2 2", 13.25)))
    )
    for end in range(len(text) - 1):
        with pytest.raises(ValueError, match=r"A\.mtx"):
            io.read_matrix(saved(text[:end], "A.mtx"))


@pytest.mark.parametrize("symmetry", ["general", "symmetric", "hermitian"])
def test_many_pieces_of_a_complex_matrix(tmp_path, monkeypatch, rng, symmetry):
    monkeypatch.setattr("neuralhelm.io.matrix_market._CHARACTERS_AT_ONCE", 100)
    A = sp.random_array((30, 30), density=0.2, dtype=complex, rng=rng)
    A = {"general": A, "symmetric": A + A.T, "hermitian": A + A.conj().T}[symmetry]
    scipy.io.mmwrite(path := tmp_path / "A.mtx", A, symmetry=symmetry)
    np.testing.assert_array_equal(io.read_matrix(path).toarray(), A.toarray())
    lines = path.read_text().split("\n")
    path.write_text("\n".join([*lines[:76], lines[76] + "i", *lines[77:]]))
    with pytest.raises(ValueError, match="Line 77 "):
        io.read_matrix(path)
