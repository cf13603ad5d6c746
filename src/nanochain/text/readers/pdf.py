"""PDF pages, read by PDFium."""

import re
import threading
import unicodedata
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import pypdfium2  # type: ignore[import-untyped, unused-ignore]
from pypdfium2 import raw

from nanochain.errors import InputError
from nanochain.text.readers.pdf_rows import with_rows_joined

_PDFIUM = threading.Lock()  # PDFium is not thread-safe, even across files.
_TYPED_IN = {raw.FPDF_ANNOT_WIDGET, raw.FPDF_ANNOT_FREETEXT, raw.FPDF_ANNOT_TEXT}

_SOFT_HYPHEN = re.compile("\xad(?: *\n)?")
_CONTROLS = re.compile("[\x00-\x08\x0e-\x1f\x7f-\x9f\uffff]")
# Ligatures, Arabic letter shapes, and the radicals that some fonts give for the ideographs they look like.
_GLYPH_FORMS = re.compile("[\u2f00-\u2fd5\ufb00-\ufdff\ufe70-\ufefc]")


class _Page(NamedTuple):
    text: str
    is_scan: bool
    has_typed_text: bool


def read_pages(
    content: Path | bytes, name: str, indexes: range, hidden: bool, report: Callable[[str], None]
) -> tuple[list[str], list[int], int]:
    with open_pdf(content, name) as pdf:
        count = len(pdf)
        pages = {index: _read_page(pdf[index]) for index in indexes if index < count}
    texts = {index: _tidy(page.text) for index, page in pages.items()}
    if annotated := [index for index, page in pages.items() if page.has_typed_text]:
        from nanochain.text.readers.pdf_annotations import typed_text

        data = content if isinstance(content, bytes) else content.read_bytes()
        for index, typed in typed_text(data, name, annotated, report).items():
            texts[index] = f"{texts[index]}\n\n{typed}".strip()
    return list(texts.values()), [index for index, page in pages.items() if page.is_scan], count


@contextmanager
def open_pdf(content: Path | bytes, name: str) -> Iterator[pypdfium2.PdfDocument]:
    with _PDFIUM:
        try:
            pdf = pypdfium2.PdfDocument(content)
        except pypdfium2.PdfiumError as error:
            if error.err_code in (raw.FPDF_ERR_PASSWORD, raw.FPDF_ERR_SECURITY):
                raise InputError(f"Cannot read {name}: it needs a password. Save a copy without one.") from None
            raise
        with pdf:
            yield pdf


def _read_page(page: pypdfium2.PdfPage) -> _Page:
    with closing(page), closing(page.get_textpage()) as text_page:
        text = with_rows_joined(text_page.get_text_range(errors="replace"), text_page)
        is_scan = not text.strip() and any(True for _ in page.get_objects([raw.FPDF_PAGEOBJ_IMAGE]))
        kinds = (_annotation_kind(page, index) for index in range(raw.FPDFPage_GetAnnotCount(page)))
        return _Page(text, is_scan, not _TYPED_IN.isdisjoint(kinds))


def _annotation_kind(page: pypdfium2.PdfPage, index: int) -> int:
    annotation = raw.FPDFPage_GetAnnot(page, index)
    kind: int = raw.FPDFAnnot_GetSubtype(annotation)
    raw.FPDFPage_CloseAnnot(annotation)
    return kind


def _tidy(text: str) -> str:
    text = "\n".join(line.rstrip() for line in _CONTROLS.sub("", text).splitlines())
    text = _GLYPH_FORMS.sub(lambda glyph: unicodedata.normalize("NFKC", glyph[0]), text)
    return _SOFT_HYPHEN.sub("", text).strip()


def render_page(content: Path | bytes, name: str, index: int, longest_side: int) -> Any:
    with open_pdf(content, name) as pdf, closing(pdf[index]) as page:
        return page.render(scale=longest_side / max(page.get_size())).to_pil().convert("RGB")
