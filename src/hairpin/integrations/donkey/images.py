"""Camera frames from the files in which tubs and simulators give them."""

import io
import warnings

from PIL import Image

_MOST_PIXELS = 4096**2


def decoded(content: bytes) -> Image.Image | None:
    """A JPEG or PNG as RGB. None if it is damaged, or too large for a camera's."""
    try:
        with warnings.catch_warnings(action="ignore"):  # of sizes and damage, which are seen to
            image = Image.open(io.BytesIO(content), formats=["JPEG", "PNG"])
            return image.convert("RGB") if image.width * image.height <= _MOST_PIXELS else None
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError):
        return None
