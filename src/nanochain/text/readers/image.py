"""Pictures of text: image files and scanned PDF pages. All of this runs in a worker process."""

from io import BytesIO
from pathlib import Path

from PIL import Image, ImageOps, UnidentifiedImageError

from nanochain.errors import InputError

MAX_IMAGE_PAGES = 5_000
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
    """One page of a PDF or of an image file, upright and on white, at a size that suits OCR."""
    if reader == "pdf":
        from nanochain.text.readers.pdf import render_page

        return render_page(content, name, index, _LONGEST_SIDE)
    with _open(content, name) as image:
        image.seek(index)
        picture = ImageOps.exif_transpose(image)
    if picture.mode.startswith("I"):  # 16 bits a pixel, which `convert` would clip to white
        picture = picture.convert("I").point(lambda value: value / 256).convert("L")
    if picture.has_transparency_data:
        picture = Image.alpha_composite(Image.new("RGBA", picture.size, "white"), picture.convert("RGBA"))
    picture = picture.convert("RGB")
    picture.thumbnail((_LONGEST_SIDE, _LONGEST_SIDE))
    return picture


def to_jpeg(picture: Image.Image) -> bytes:
    """The picture as a file that every vision model takes."""
    file = BytesIO()
    picture.save(file, "JPEG", quality=90)
    return file.getvalue()


def _open(content: Path | bytes, name: str) -> Image.Image:
    try:
        return Image.open(BytesIO(content) if isinstance(content, bytes) else content, formats=_FORMATS)
    except UnidentifiedImageError:
        raise InputError(f"Cannot read {name}: it is damaged, or not an image. Save it again as PNG.") from None
    except Image.DecompressionBombError as error:
        raise InputError(f"Cannot read {name}: it has too many pixels. Save a smaller copy. {error}") from None
