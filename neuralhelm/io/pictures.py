"""The pixels of a picture."""

import numpy as np
import PIL.Image
import PIL.ImageOps

_WHITE_IN_16_BITS = 2**16 - 1


def pixels_of(picture: PIL.Image.Image) -> np.ndarray:
    """Upright, as grey levels of shape (ny, nx), or as (ny, nx, 4) with the opacity last."""
    upright = PIL.ImageOps.exif_transpose(picture)
    if not picture.has_transparency_data:
        return np.asarray(upright.convert("F"))
    if picture.mode.startswith("I"):
        # Pillow's RGBA has eight bits, and would clip every level above 255. What is transparent counts as white.
        grey = np.asarray(upright)
        return np.where(grey == picture.info["transparency"], _WHITE_IN_16_BITS, grey)
    return np.asarray(upright.convert("RGBA"))
