import gzip

import numpy as np
import pytest
from cylinders import band_errors
from fresnel_files import CENTRE, CONTRAST, HEADER, RADIUS, stand_in

from neuralhelm import full_waveform_inversion
from neuralhelm.datasets import load_fresnel

LINES, DATA = stand_in(2001, 6)


def load(folder, text, name="target.exp", **options):
    (folder / name).write_bytes(gzip.compress(text.encode()) if name.endswith("gz") else text.encode())
    return load_fresnel(folder / name, **options)


@pytest.mark.parametrize(("year", "sources"), [(2001, 36), (2005, 8), (2005, 18)])
def test_calibration_gives_back_the_scattered_field(tmp_path, year, sources):
    lines, expected = stand_in(year, sources)
    data, acquisition = load(tmp_path, "\n".join(lines))
    np.testing.assert_array_equal(acquisition.mask, ~np.isnan(expected))
    assert band_errors(np.nan_to_num(data), np.nan_to_num(expected)).max() < 1e-5
    assert acquisition.frequencies.tolist() == [2e9, 4e9]
    distance = 0.72 if year == 2001 else 1.67
    np.testing.assert_allclose(
        acquisition.sources @ [1j, 1], distance * np.exp(2j * np.pi * np.arange(sources) / sources)
    )


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ("\r\n".join(HEADER + LINES) + "\r\n\r\n", "a.exp"),
        ("\r".join(["# 8 12 20"] * 10 + LINES), "A.TXT"),
        ("\n".join(LINES[::-1]), "a.exp.gz"),
        ("\ufeff" + "\n".join(";".join(line.replace(".", ",").split()) for line in LINES), "a.csv"),
    ],
    ids=["header", "comments", "gzip", "spreadsheet"],
)
def test_the_way_a_file_is_saved_does_not_matter(tmp_path, text, name):
    np.testing.assert_allclose(load(tmp_path, text, name)[0], DATA, rtol=1e-4)


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (LINES[:-5], "cut short"),
        ([*LINES[:-1], LINES[-1][:-14] + "NaN"], "Line 588 .* not finite"),
        ([LINES[1], *LINES[1:]], "source 1 at 2 GHz does not"),
        ([*LINES[:-1], LINES[-1][:40]], "Line 588 .* has 5 columns"),
        ([line[:-15] for line in LINES], "seven columns"),
        (HEADER, "no number|no table"),
    ],
)
def test_a_damaged_file_is_named(tmp_path, lines, message):
    with pytest.raises(ValueError, match=message):
        load(tmp_path, "\n".join(lines))


def test_default_inversion_finds_the_cylinder(tmp_path):
    data, acquisition = load(tmp_path, "\n".join(stand_in(2005, 8, (2, 4, 6))[0]))
    image = full_waveform_inversion(data, acquisition, verbose=False)
    nodes = np.stack(np.meshgrid(*acquisition.axes, indexing="ij"), 2)
    np.testing.assert_allclose(nodes[image > CONTRAST / 2].mean(0), CENTRE, atol=1e-3)
    assert image[np.linalg.norm(nodes - CENTRE, axis=2) < 0.7 * RADIUS].mean() == pytest.approx(CONTRAST, rel=0.1)


@pytest.mark.parametrize(("step", "lost"), [(7, 1), (24, 49)])
def test_a_spike_is_left_out_with_all_that_it_would_calibrate(tmp_path, step, lost):
    lines = list(LINES)
    lines[2 * step] = lines[2 * step][:-14] + "   4.1475E+000"
    with pytest.warns(UserWarning, match=rf"1 spike.* {lost} of its 588 readings.*keep_spikes"):
        data, acquisition = load(tmp_path, "\n".join(lines))
    assert (np.isnan(data) & ~np.isnan(DATA)).sum() == lost
    np.testing.assert_allclose(data[acquisition.mask], DATA[acquisition.mask], rtol=1e-4)
    kept = load(tmp_path, "\n".join(lines), keep_spikes=True)[0]
    assert (abs(kept - DATA) > 1e-3 * abs(DATA)).sum() == lost
    np.testing.assert_array_equal(np.isnan(kept), np.isnan(DATA))


@pytest.mark.parametrize(
    ("name", "header"),
    [
        ("FoamDielExtTE.exp", ""),
        ("rectTE_8f.txt.gz", ""),
        ("foamdielintte.exp", ""),
        ("target_te.exp", ""),
        ("FoamDielExtTM.exp", "# Polarization : TE (H //)"),
        ("a.exp", "polarisation: te"),
    ],
)
def test_te_does_not_load_as_tm(tmp_path, name, header):
    with pytest.raises(ValueError, match=f"The {'header' if header else 'name'} of .* TE polarisation"):
        load(tmp_path, "\n".join([header, *LINES]), name)


@pytest.mark.parametrize("name", ["PLATE.EXP", "test_site.exp", "TEST.txt"])
def test_other_words_do_not_count_as_te(tmp_path, name):
    text = "\n".join(["# INSTITUTE", "# Polarization : TM (E //)", *LINES])
    np.testing.assert_allclose(load(tmp_path, text, name)[0], DATA, rtol=1e-4)


def test_an_axis_off_centre_is_undone(tmp_path):
    """Under the first source, at +x, that is a target which lies farther towards -x."""
    lines = stand_in(2005, 1, centre=CENTRE - [0, 0.03])[0]
    (tmp_path / "a.exp").write_text("\n".join(lines))
    corrected, plain = (np.nan_to_num(load_fresnel(tmp_path / "a.exp", axis_offset=each)[0]) for each in (0.03, None))
    expected = np.nan_to_num(stand_in(2005, 1)[1])
    assert band_errors(corrected, expected).max() < 0.05 < 0.4 < band_errors(plain, expected).min()
