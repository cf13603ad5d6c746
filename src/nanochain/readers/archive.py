"""Zip files. Each file inside is a document of its own."""

import stat
from contextlib import suppress
from functools import partial
from io import BytesIO
from zipfile import ZipFile, ZipInfo

from nanochain.errors import InputError
from nanochain.loading.formats import InputFile, Member

_ENCRYPTED = 0x1
_UTF8_NAME = 0x800


def read(file: InputFile) -> None:
    with ZipFile(BytesIO(file.data)) as archive:
        for entry in sorted(archive.infolist(), key=_name):
            if not entry.is_dir() and not stat.S_ISLNK(entry.external_attr >> 16):
                file.add_member(Member(_name(entry), entry.file_size, partial(_unpack, file, archive, entry)))


def _name(entry: ZipInfo) -> str:
    """macOS and Linux write names in UTF-8 without saying so, and zipfile then reads them as DOS text."""
    if not entry.flag_bits & _UTF8_NAME:
        with suppress(UnicodeError):
            return entry.filename.encode("cp437").decode()
    return entry.filename


def _unpack(file: InputFile, archive: ZipFile, entry: ZipInfo) -> bytes:
    if entry.flag_bits & _ENCRYPTED:
        raise InputError(f"Cannot read {file.name}/{_name(entry)}: it needs a password. Unpack it first.")
    with archive.open(entry) as member:
        return member.read(entry.file_size)
