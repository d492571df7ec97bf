import numpy as np
import PIL.Image

from neuralhelm.io.pictures import pixels_of


def test_sixteen_bits_keep_their_levels_beside_a_transparent_one(tmp_path):
    PIL.Image.fromarray(np.uint16([[1000, 2000], [30000, 7]])).save(tmp_path / "a.png", transparency=7)
    with PIL.Image.open(tmp_path / "a.png") as picture:
        assert pixels_of(picture).tolist() == [[1000, 2000], [30000, 65535]]
