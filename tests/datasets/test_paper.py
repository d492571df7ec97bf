import numpy as np
import PIL.Image
import pytest
from user_matrices import SPACING, assemble

from neuralhelm import datasets

PICTURE = np.array([[0, 50, 100], [250, 200, 150]], np.uint8)


def test_is_the_papers_operator():
    problem = datasets.make_paper_problem(PICTURE, (70, 81))
    assert abs(problem.matrix - SPACING**2 * assemble("sponge", problem.speed, 12.8)[0]).max() < 1e-13
    assert 1 / problem.speed[[0, 0, -1, -1], [0, 40, 0, -1]] == pytest.approx([0.25, 0.4, 1, 0.7])
    assert problem.source.shape == (70 * 81,)


def test_a_model_keeps_its_contrast_and_damping_is_added():
    problem = datasets.make_paper_problem(speed=[[1500, 1650]], size=65, points_per_wavelength=6, damping=0.01)
    assert problem.speed.max() == pytest.approx(1.1)
    centre = (2 * np.pi / 6 / problem.speed[32, 32]) ** 2 * (1 - 0.01j)
    assert problem.matrix.diagonal()[32 * 65 + 32] == pytest.approx(4 - centre)


@pytest.mark.parametrize(
    ("mode", "suffix"),
    [("L", "png"), ("RGB", "PNG"), ("RGBA", "png"), ("LA", "png"), ("P", "gif"), ("I;16", "png"), ("CMYK", "tif")],
)
def test_files_and_colours_give_the_same_medium(tmp_path, mode, suffix):
    picture, expected = PIL.Image.fromarray(PICTURE).convert(mode), datasets.speed_from_image(PICTURE)
    picture.save(tmp_path / f"a.{suffix}")
    assert datasets.speed_from_image(tmp_path / f"a.{suffix}") == pytest.approx(expected)
    if mode.startswith("RGB"):
        assert datasets.speed_from_image(np.asarray(picture)) == pytest.approx(expected)


def test_a_photograph_is_turned_as_its_camera_says(tmp_path):
    tags = PIL.Image.Exif()
    tags[274] = 3
    PIL.Image.fromarray(PICTURE[::-1, ::-1]).save(tmp_path / "a.png", exif=tags)
    assert datasets.speed_from_image(tmp_path / "a.png") == pytest.approx(datasets.speed_from_image(PICTURE))


def test_a_blank_image_is_a_uniform_medium():
    assert (datasets.make_paper_problem(np.zeros((4, 4)), 9).speed == 1).all()


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"image": None}, ValueError, "either"),
        ({"image": [1, 2]}, ValueError, "image must have shape"),
        ({"image": [[np.nan]]}, ValueError, "finite"),
        ({"image": __file__}, OSError, "image"),
        ({"size": 0}, ValueError, "size"),
        ({"size": 10**6}, MemoryError, "GB"),
        ({"min_slowness": 0}, ValueError, "min_slowness"),
        ({"damping": -1}, ValueError, "damping"),
    ],
)
def test_bad_input(options, error, words):
    with pytest.raises(error, match=words):
        datasets.make_paper_problem(**{"image": PICTURE} | options)


def test_open_images_masks_and_transparency():
    expected = datasets.speed_from_image(PICTURE)
    assert datasets.speed_from_image(PIL.Image.fromarray(PICTURE).quantize()) == pytest.approx(expected)
    assert datasets.speed_from_image(PICTURE[..., None]) == pytest.approx(expected)
    ink = np.zeros((2, 3, 4), np.uint8)
    ink[..., 3] = 255 * (PICTURE < 120)
    assert datasets.speed_from_image(PIL.Image.fromarray(ink)) == pytest.approx(
        datasets.speed_from_image(PICTURE > 120)
    )


def test_a_16_bit_picture_with_a_transparency_key_keeps_its_levels(tmp_path):
    PIL.Image.fromarray(np.uint16([[1000, 2000], [30000, 7]])).save(tmp_path / "a.png", transparency=7)
    expected = datasets.speed_from_image([[1000, 2000], [30000, 65535]])
    np.testing.assert_array_equal(datasets.speed_from_image(tmp_path / "a.png"), expected)
