"""Zip files. Each file inside is a document of its own."""

import stat
from functools import partial
from zipfile import ZipFile, ZipInfo
from zlib import crc32

from nanochain.loading.decoding import codec_of_label, fits
from nanochain.loading.file_warnings import describe_guesses
from nanochain.loading.formats import InputFile, Member

_ENCRYPTED = 0x1
_UTF8_NAME = 0x800
# Windows writes names in its language's DOS code page, and says nothing of it. Nor do macOS and Linux of UTF-8.
_TWO_BYTE_PAGES = ("cp932", "cp949", "gb18030", "big5hkscs")
_PAGES = ("cp850", "cp852", "cp857", "cp866", "cp874", *_TWO_BYTE_PAGES)


def read(file: InputFile) -> None:
    with file.open() as stream, ZipFile(stream) as archive:
        entries = [each for each in archive.infolist() if not stat.S_ISLNK(each.external_attr >> 16)]
        for name, entry in sorted(zip(_names(file, entries), entries, strict=True), key=lambda pair: pair[0]):
            if not name.endswith(("/", "\\")):
                file.add_member(Member(name, entry.file_size, partial(_unpack, archive, entry)))


def _names(file: InputFile, entries: list[ZipInfo]) -> list[str]:
    names = list(map(_stated_name, entries))
    unknown = b"\n".join(name for name in names if isinstance(name, bytes) and not name.isascii())
    chosen = codec_of_label(file.options.encoding or "utf-8")
    if fits(unknown, "utf-8"):
        codec = "utf-8"
    elif chosen and fits(unknown, chosen) and not chosen.startswith(("cp125", "iso8859")):  # never used for names
        codec = chosen
    else:
        import chardet

        pages = _TWO_BYTE_PAGES if b"\\." in unknown else _PAGES  # That backslash is half a letter, as in "表.txt".
        codec = chardet.detect(unknown, include_encodings=pages, no_match_encoding=None)["encoding"] or pages[0]
        file.report(describe_guesses([(f"the names in {file.name}", codec.lower())]))
    return [name.decode(codec, "replace") if isinstance(name, bytes) else name for name in names]


def _stated_name(entry: ZipInfo) -> str | bytes:
    """A name in UTF-8 if the entry has one, or else its bytes, which zipfile has read as cp437."""
    if entry.flag_bits & _UTF8_NAME:
        return entry.filename
    name = entry.orig_filename.encode("cp437")
    before, found, after = entry.extra.partition(b"\x01" + crc32(name).to_bytes(4, "little"))
    if found and before[-4:-2] == b"up":  # Info-ZIP's field: its size, a version, that checksum and the name
        return after[: int.from_bytes(before[-2:], "little") - len(found)].decode(errors="replace")
    return name


def _unpack(archive: ZipFile, entry: ZipInfo) -> bytes:
    if entry.flag_bits & _ENCRYPTED:
        raise PermissionError("it needs a password. Unpack it first.")
    with archive.open(entry) as member:
        return member.read(entry.file_size)
