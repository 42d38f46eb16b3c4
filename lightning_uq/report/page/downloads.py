"""Puts the tables' and figures' files into the page, so that it can be mailed alone."""

import base64
import io
from collections.abc import Sequence
from dataclasses import dataclass

from lightning_uq.report.drawing import DPI
from lightning_uq.report.page.section import Part

_TYPES = {"csv": "text/csv", "md": "text/markdown", "tex": "application/x-tex"}
_TYPES |= {"pdf": "application/pdf", "png": "image/png"}
# If the pictures would take more than this share of the room, they are made smaller.
_PICTURES_SHARE = 0.5
_SMALLER_WIDTH = 1400


@dataclass(frozen=True)
class Picture:
    """A figure as it is shown. Its size is in inches."""

    url: str
    width: float
    height: float


def embed(
    parts: Sequence[Part], room: int
) -> tuple[dict[tuple[str, str], str], dict[str, Picture]]:
    """Return data URLs by anchor and suffix, and pictures by anchor, within `room` characters.

    A picture is also its own PNG download. What has no room is left out, PDF files first.
    """
    figures = [part for part in parts if "png" in part.files]
    is_tight = sum(len(part.files["png"]) for part in figures) * 4 / 3 > _PICTURES_SHARE * room
    pictures = {}
    for part in figures:
        picture = _picture(part.files["png"], smaller=is_tight)
        if len(picture.url) <= room:
            pictures[part.anchor] = picture
            room -= len(picture.url)
    files = [(part, suffix) for part in parts for suffix in part.files if suffix != "png"]
    files.sort(key=lambda file: (file[0].kind != "table", file[1] == "pdf"))
    downloads = {}
    for part, suffix in files:
        if len(url := _url(suffix, part.files[suffix])) <= room:
            downloads[part.anchor, suffix] = url
            room -= len(url)
    return downloads, pictures


def _picture(png: bytes, *, smaller: bool) -> Picture:
    from PIL import Image

    image = Image.open(io.BytesIO(png))
    size = image.width / DPI, image.height / DPI
    if smaller:
        content, copy = io.BytesIO(), image.convert("RGB")
        copy.thumbnail((_SMALLER_WIDTH, copy.height))
        copy.quantize(128, Image.Quantize.MAXCOVERAGE).save(content, "png")
        png = content.getvalue()
    return Picture(_url("png", png), *size)


def _url(suffix: str, content: bytes) -> str:
    return f"data:{_TYPES[suffix]};base64,{base64.b64encode(content).decode()}"
