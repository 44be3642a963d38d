"""Real images for tests."""

import base64
import io

from PIL import Image


def picture(format="PNG", size=(8, 8), mode="RGB", colour="red", **options):
    Image.new(mode, size, colour).save(file := io.BytesIO(), format, **options)
    return file.getvalue()


def seen(data):
    """Opens an image that is given as base64, or as one of the API's blocks."""
    return Image.open(io.BytesIO(base64.b64decode(data if isinstance(data, str) else data["source"]["data"])))
