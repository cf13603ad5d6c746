"""PDF pages, read by PDFium."""

import threading

import pypdfium2

_PDFIUM = threading.Lock()


def read(data: bytes, name: str, encoding: str | None) -> list[str]:
    with _PDFIUM, pypdfium2.PdfDocument(data) as pdf:
        return [
            page.get_textpage().get_text_range().replace("\r\n", "\n").replace("\ufffe", "") for page in pdf
        ]
