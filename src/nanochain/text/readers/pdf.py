"""PDF pages, read by PDFium."""

import re
import threading
import unicodedata
import warnings
from contextlib import closing
from typing import NamedTuple

import pypdfium2  # type: ignore[import-untyped, unused-ignore]
from pypdfium2 import raw

from nanochain.errors import InputError, NanochainWarning
from nanochain.text.readers import NoTextError
from nanochain.text.readers.pdf_rows import with_rows_joined

_PDFIUM = threading.Lock()  # PDFium is not thread-safe, even across files.
_TYPED_IN = {raw.FPDF_ANNOT_WIDGET, raw.FPDF_ANNOT_FREETEXT, raw.FPDF_ANNOT_TEXT}

_LINE_END_HYPHEN = "\ufffe"  # PDFium's mark where it joined two lines
_HYPHEN_AND_TAIL = re.compile(r"\ufffe(\w*)")
_LAST_WORD = re.compile(r"\w*\Z")
_COMPOUND_TAIL = re.compile(r"-(?=(\w+))")
_SOFT_HYPHEN = re.compile("\xad(?: *\n)?")
_CONTROLS = re.compile("[\x00-\x08\x0e-\x1f\x7f-\x9f\uffff]")
# Ligatures, Arabic letter shapes, and the radicals that some fonts give for the ideographs they look like.
_GLYPH_FORMS = re.compile("[\u2f00-\u2fd5\ufb00-\ufdff\ufe70-\ufefc]")


class _Page(NamedTuple):
    text: str
    is_scan: bool
    has_typed_text: bool


def read(data: bytes, name: str, encoding: str | None) -> list[str]:
    pages = _read_pages(data, name)
    texts = _join_broken_words([_tidy(page.text) for page in pages])
    if annotated := [index for index, page in enumerate(pages) if page.has_typed_text]:
        from nanochain.text.readers.pdf_annotations import typed_text

        for index, typed in typed_text(data, name, annotated).items():
            texts[index] = f"{texts[index]}\n\n{typed}".strip()
    if not any(texts):
        raise NoTextError(f"{name} has no text layer, as with a scan. Run OCR on it first, such as ocrmypdf.")
    if scans := [str(number) for number, page in enumerate(pages, 1) if page.is_scan]:
        listed = ", ".join(scans[:20]) + (f" and {len(scans) - 20} more" if len(scans) > 20 else "")
        message = f"{name} has only pictures on page {listed}. If they show text, run OCR on the file first."
        warnings.warn(message, NanochainWarning, stacklevel=2)
    return texts


def _read_pages(data: bytes, name: str) -> list[_Page]:
    with _PDFIUM:
        try:
            pdf = pypdfium2.PdfDocument(data)
        except pypdfium2.PdfiumError as error:
            if error.err_code in (raw.FPDF_ERR_PASSWORD, raw.FPDF_ERR_SECURITY):
                raise InputError(f"Cannot read {name}: it needs a password. Save a copy without one.") from None
            raise
        with pdf:
            return [_read_page(page) for page in pdf]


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


def _join_broken_words(texts: list[str]) -> list[str]:
    """Drop the hyphen of "gar-den", but not of "non-GAAP", or of a pair that is hyphenated elsewhere."""
    if not any(_LINE_END_HYPHEN in text for text in texts):
        return texts
    compounds = {_pair(match) for text in texts for match in _COMPOUND_TAIL.finditer(text)}

    def join(match: re.Match[str]) -> str:
        head, tail = _head(match), match[1]
        one_word = tail[:1].islower() or (head.isupper() and tail[:1].isupper())
        return tail if one_word and _pair(match) not in compounds else "-" + tail

    return [_HYPHEN_AND_TAIL.sub(join, text) for text in texts]


def _head(hyphen: re.Match[str]) -> str:
    word = _LAST_WORD.search(hyphen.string, max(0, hyphen.start() - 30), hyphen.start())
    return word[0] if word else ""


def _pair(hyphen: re.Match[str]) -> tuple[str, str]:
    return _head(hyphen).lower(), hyphen[1].lower()
