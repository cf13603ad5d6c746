"""Pictures of text: image files and scanned PDF pages. All of this runs in a worker process."""

import math
from io import BytesIO
from pathlib import Path

from PIL import Image, ImageOps, ImageStat, UnidentifiedImageError

from nanochain.errors import InputError

MAX_IMAGE_PAGES = 5_000
LONGEST_STRIP = 16_000  # pixels
_FORMATS = ["PNG", "JPEG", "TIFF", "BMP", "WEBP", "GIF"]  # Pillow would hand some others to outside programs.
_LONGEST_SIDE = 2000  # pixels


def count_pages(data: bytes, name: str) -> int:
    """How many pages an image has. Only TIFF has several: other formats' frames are an animation."""
    with _open(data, name) as image:
        count: int = getattr(image, "n_frames", 1) if image.format == "TIFF" else 1
    if count > MAX_IMAGE_PAGES:
        raise InputError(f"{name} has over the limit of {MAX_IMAGE_PAGES:,} pages. Split the file.")
    return count


def page_picture(content: Path | bytes, name: str, reader: str, index: int) -> Image.Image:
    """One page of a PDF or of an image file, upright and opaque, at a size that suits OCR."""
    if reader == "pdf":
        from nanochain.readers.pdf import render_page

        return render_page(content, name, index, _LONGEST_SIDE)
    with _open(content, name) as image:
        image.seek(index)
        picture = ImageOps.exif_transpose(image)
        across, down = map(float, image.info.get("dpi", (1, 1)))
    if picture.mode.startswith("I"):  # 16 bits a pixel, which `convert` would clip to white
        picture = picture.convert("I").point(lambda value: value / 256).convert("L")
    if picture.has_transparency_data:
        picture = _on_plain_ground(picture.convert("RGBA"))
    picture = picture.convert("RGB")
    if down and 1.5 < across / down < 4:  # A fax has half as many dots down the page as across it.
        picture = picture.resize((picture.width, round(picture.height * across / down)))
    side = max(picture.size) * scale_to(picture, _LONGEST_SIDE)
    picture.thumbnail((side, side))
    return picture


def scale_to(picture: Image.Image, longest_side: int) -> float:
    """The scale that gives a page this side. A long receipt or screenshot gets as many pixels, and stays legible."""
    long, short = max(picture.size), min(picture.size)
    side = min(long, math.sqrt(2 * long * short))
    return min(longest_side / side, LONGEST_STRIP / long)


def _on_plain_ground(picture: Image.Image) -> Image.Image:
    """Light print on a transparent ground is meant to be seen on a dark one."""
    shades = ImageStat.Stat(picture.convert("L"), mask=picture.getchannel("A"))
    is_light = shades.count[0] and shades.extrema[0][0] > 160
    return Image.alpha_composite(Image.new("RGBA", picture.size, "black" if is_light else "white"), picture)


def to_jpeg(picture: Image.Image) -> bytes:
    """The picture as a file that every vision model takes."""
    file = BytesIO()
    picture.thumbnail((_LONGEST_SIDE, _LONGEST_SIDE))
    picture.save(file, "JPEG", quality=90)
    return file.getvalue()


def _open(content: Path | bytes, name: str) -> Image.Image:
    try:
        return Image.open(BytesIO(content) if isinstance(content, bytes) else content, formats=_FORMATS)
    except UnidentifiedImageError:
        raise InputError(f"Cannot read {name}: it is damaged, or not an image. Save it again as PNG.") from None
    except Image.DecompressionBombError as error:
        raise InputError(f"Cannot read {name}: it has too many pixels. Save a smaller copy. {error}") from None
