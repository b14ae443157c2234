"""Makes of an image the pictures that any provider takes: upright, small, and only pixels."""

import io
import struct
from base64 import b64encode
from contextlib import suppress

from PIL import Image, ImageOps

from .base import Findings, Refusal, type_of

PHOTOS = ("JPEG", "MPO", "HEIF", "AVIF")


def draw(data: bytes, limits: dict[str, int]) -> Findings:
    if type_of("", data) == "image/heic":
        import pi_heif

        pi_heif.register_heif_opener()
    Image.MAX_IMAGE_PIXELS = None  # checked below, for each page
    formats = [name for name in (*PHOTOS, "PNG", "GIF", "WEBP", "TIFF", "BMP") if name != "MPO"]
    Image.init()
    with Image.open(io.BytesIO(data), formats=[f for f in formats if f in Image.OPEN]) as image:
        # A photo's further frames are its previews and depth maps.
        frames = 1 if image.format in ("JPEG", "MPO") else getattr(image, "n_frames", 1)
        shown = min(frames, limits["pages"]) if image.format == "TIFF" else 1
        if shown < frames:
            yield "unread", "frames"
        for frame in range(shown):
            if frame:
                image.seek(frame)
            if image.width * image.height > limits["pixels"]:
                raise Refusal("pixels")
            image.draft(None, (limits["side"], limits["side"]))
            image.load()
            with suppress(SyntaxError, ValueError, struct.error):  # Only its tags are damaged.
                ImageOps.exif_transpose(image, in_place=True)
            yield "picture", picture(image, shared(limits, shown), photo=image.format in PHOTOS)


def shared(limits: dict[str, int], pages: int) -> dict[str, int]:
    return limits | {"bytes": min(limits["bytes"], limits["total"] // pages)}


def picture(image: Image.Image, limits: dict[str, int], *, photo: bool) -> str:
    """A data: URL. What is not a photo stays lossless if that takes a third of the limit."""
    if image.mode.startswith("I;16"):
        image = image.convert("I").point(lambda value: value / 256)
    image = image.convert("RGBA" if image.has_transparency_data else "RGB")
    image.info = {}
    image.thumbnail((limits["side"], limits["side"]), Image.Resampling.LANCZOS)
    if not photo and len(url := _as_url(image, "png")) <= limits["bytes"] // 3:
        return url
    flat = Image.new("RGB", image.size, "white")
    flat.paste(image, mask=image if image.mode == "RGBA" else None)
    while len(url := _as_url(flat, "jpeg")) > limits["bytes"]:
        flat = ImageOps.scale(flat, 0.75)
    return url


def _as_url(image: Image.Image, kind: str) -> str:
    image.save(saved := io.BytesIO(), kind, quality=85)
    return f"data:image/{kind};base64,{b64encode(saved.getvalue()).decode()}"
