"""Makes any ordinary image one that the API takes: upright, small enough, and nothing but its pixels.

Each is drawn afresh, since its metadata can hold a home address, and more can follow the end of its data.
"""

import contextlib
import io
import threading

from PIL import Image, ImageOps
from PIL.AvifImagePlugin import AvifImageFile
from PIL.BmpImagePlugin import BmpImageFile
from PIL.GifImagePlugin import GifImageFile
from PIL.ImageFile import ImageFile
from PIL.JpegImagePlugin import JpegImageFile
from PIL.PngImagePlugin import PngImageFile
from PIL.WebPImagePlugin import WebPImageFile

from toolrail.tools.problems import InvalidResult

SIDE = 2_000
"""The most that the API takes in a request with many images."""

# A small file can declare any size. These bounds keep the memory for one image to about 600 MB.
_MEGAPIXELS: dict[type[ImageFile], int] = {
    JpegImageFile: 64,
    PngImageFile: 64,
    GifImageFile: 64,
    BmpImageFile: 64,
    WebPImageFile: 32,
    AvifImageFile: 32,
}
_CAMERA_MEGAPIXELS = 256
_MAX_SIDE = 65_535
_MAX_SCANS = 100  # an ordinary progressive JPEG has ten, and each is a pass over all its pixels
_START_OF_SCAN = b"\xff\xda"
_LOSSLESS_BYTES = 750_000
_decoding = threading.BoundedSemaphore(2)


def redrawn(data: bytes) -> tuple[str, bytes]:
    """The media type and the bytes to send. It blocks, and raises `InvalidResult`."""
    file = io.BytesIO(data)
    image = _opened(file)
    _check_size(image, data, file.tell())
    with _decoding, contextlib.closing(image):
        try:
            return _encoded(_scaled(image), lossless=image.format != "JPEG")
        except Exception as error:  # Pillow's decoders raise errors of many kinds
            raise InvalidResult(f"The {image.format} image is damaged or incomplete.") from error


def _opened(file: io.BytesIO) -> ImageFile:
    """Reads only the header. `Image.open` would refuse a phone's largest photos, by a process-wide bound."""
    for kind in _MEGAPIXELS:
        file.seek(0)
        with contextlib.suppress(Exception):
            return kind(file)
    raise InvalidResult(
        "The image's data is not JPEG, PNG, WebP, GIF, AVIF or BMP. Convert any other, such as HEIC, to JPEG."
    )


def _check_size(image: ImageFile, data: bytes, header_end: int) -> None:
    most = _MEGAPIXELS[type(image)]
    if isinstance(image, JpegImageFile):
        # A camera puts all colours into one scan, which is shrunk as it is read and never held whole.
        has_all_colours = data.startswith(_START_OF_SCAN, header_end - 8 - 2 * len(image.getbands()))
        if has_all_colours and not image.info.get("progressive"):
            most = _CAMERA_MEGAPIXELS
        elif data.count(_START_OF_SCAN, header_end) > _MAX_SCANS:
            raise InvalidResult(f"A JPEG image may have {_MAX_SCANS} scans.")
    if image.width * image.height > most * 1_000_000 or max(image.size) > _MAX_SIDE:
        raise InvalidResult(
            f"The image has {image.width:,} by {image.height:,} pixels. Such a {image.format} may have "
            f"{most} megapixels, and {_MAX_SIDE:,} pixels a side."
        )


def _scaled(source: ImageFile) -> Image.Image:
    scale = min(SIDE / max(source.size), 1)
    size = max(round(source.width * scale), 1), max(round(source.height * scale), 1)
    source.draft(None, size)
    image: Image.Image = source
    if image.mode == "I;16":  # converting would clip nearly all of it to white
        image = image.point(lambda value: value / 256)
    mode = "RGBA" if image.has_transparency_data else "RGB"
    if image.mode != mode:
        image = image.convert(mode)
        source.close()
    image = image.resize(size, Image.Resampling.LANCZOS)
    with contextlib.suppress(Exception):  # damaged metadata is no reason to refuse a photo
        ImageOps.exif_transpose(image, in_place=True)
    image.info.clear()
    return image


def _encoded(image: Image.Image, *, lossless: bool) -> tuple[str, bytes]:
    """A screenshot stays sharp as a PNG. A photo, in whatever format it came, is far smaller as a JPEG."""
    if lossless:
        image.save(png := io.BytesIO(), "PNG", compress_level=3)
        if png.tell() <= _LOSSLESS_BYTES:
            return "image/png", png.getvalue()
    if image.mode == "RGBA":
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image).convert("RGB")
    image.save(jpeg := io.BytesIO(), "JPEG", quality=80)
    return "image/jpeg", jpeg.getvalue()
