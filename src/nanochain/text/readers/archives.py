"""The zip container that Word, PowerPoint and Excel files share."""

from io import BytesIO
from zipfile import ZipFile

from nanochain.errors import InputError

MAX_UNPACKED_BYTES = 1_000_000_000
MAX_MARKUP_BYTES = 250_000_000  # Parsed XML takes about ten times its size in memory.
_COMPOUND_FILE = bytes.fromhex("d0cf11e0")


def checked_archive(data: bytes, name: str) -> BytesIO:
    """The file, if it unpacks to a reasonable size. zipfile holds each entry to its stated size."""
    if data.startswith(_COMPOUND_FILE):
        raise InputError(
            f"Cannot read {name}: it needs a password, or is in the format of Office 2003. "
            "Save a copy in today's format, without a password."
        )
    with ZipFile(BytesIO(data)) as archive:
        entries = archive.infolist()
    markup = [entry for entry in entries if entry.filename.lower().endswith((".xml", ".rels"))]
    for parts, limit, what in (entries, MAX_UNPACKED_BYTES, "in all"), (markup, MAX_MARKUP_BYTES, "of XML"):
        if sum(part.file_size for part in parts) > limit:
            raise InputError(f"{name} unpacks to over the limit of {limit // 10**6} MB {what}. Split the file.")
    return BytesIO(data)
