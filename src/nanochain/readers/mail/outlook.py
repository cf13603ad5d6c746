"""Outlook's mail (.msg). It is turned into an ordinary mail, and read as one."""

import struct
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from email.message import EmailMessage
from email.utils import format_datetime
from itertools import count

import compressed_rtf

from nanochain.loading.decoding import codec_of_code_page, decode
from nanochain.loading.formats import InputFile
from nanochain.readers import office
from nanochain.readers.compound import CompoundFile, utf16
from nanochain.readers.mail import POLICY, read_message
from nanochain.readers.office.rtf import unwrap_html
from nanochain.text.cleaning import clean_text

# The numbers of properties, from Microsoft's [MS-OXPROPS]
_SUBJECT = 0x0037
_SENT_AT = 0x0039
_RECIPIENT_KIND = 0x0C15
_SENDER_NAME = 0x0C1A
_SENDER_ADDRESSES = (0x5D01, 0x0C1F)
_BODY = 0x1000
_RICH_BODY = 0x1009
_HTML_BODY = 0x1013
_NAME = 0x3001
_ADDRESSES = (0x39FE, 0x3003)
_ATTACHMENT = 0x3701
_FILE_NAMES = (0x3707, 0x3704, _NAME)
_CONTENT_ID = 0x3712
_INTERNET_CODE_PAGE = 0x3FDE
_CODE_PAGE = 0x3FFD


def read(file: InputFile) -> str:
    message = _Folder(file, CompoundFile(file.data), "", header_size=32)
    return read_message(file, message.to_mail())


class _Folder:
    """The properties of a mail, a recipient or an attachment. Each long value is a stream of its own."""

    def __init__(self, file: InputFile, streams: CompoundFile, path: str, header_size: int, encoding: str = "") -> None:
        self._file = file
        self._streams = streams
        self._path = path
        table = streams.read(f"{path}__properties_version1.0")[header_size:]
        entries = struct.iter_unpack("<2xH4xQ", table[: len(table) // 16 * 16])
        self._numbers: dict[int, int] = dict(entries)
        self._encoding = self._codec(_CODE_PAGE) or encoding

    def to_mail(self) -> EmailMessage:
        mail = EmailMessage(POLICY)
        for name, value in self._headers().items():
            if value:
                mail[name] = " ".join(value.split())
        body, subtype = self._body()
        mail.set_content(body, subtype=subtype)
        for attachment in self._subfolders("__attach_version1.0_#"):
            attachment._attach_to(mail, body)
        return mail

    def _body(self) -> tuple[str, str]:
        """The richest version of the body, and "html" or "plain". The plain one lacks tables and struck-out text."""
        html = self._text(_HTML_BODY)
        if not html and self._bytes(_HTML_BODY):
            html = decode(self._bytes(_HTML_BODY), self._file.name, self._codec(_INTERNET_CODE_PAGE) or None)
        if html:
            return html, "html"
        rtf = self._rich_body()
        if not rtf:
            return self._text(_BODY), "plain"
        html = unwrap_html(rtf)
        if html:
            return html, "html"
        return clean_text("".join(office.read(replace(self._file, content=rtf)))), "plain"

    def _rich_body(self) -> bytes:
        compressed = self._bytes(_RICH_BODY)
        if not compressed:
            return b""
        try:
            return bytes(compressed_rtf.decompress(compressed))
        except Exception:  # The library raises no narrower kind.
            self._file.report(f"The formatted body of {self._file.name} is damaged. Only its plain text is read.")
            return b""

    def _headers(self) -> dict[str, str]:
        headers = {"Subject": self._text(_SUBJECT), "From": self._person(_SENDER_NAME, _SENDER_ADDRESSES)}
        recipients = self._subfolders("__recip_version1.0_#")
        for header, kind in [("To", 1), ("Cc", 2)]:
            chosen = [each for each in recipients if each._numbers.get(_RECIPIENT_KIND, 1) & 3 == kind]
            headers[header] = ", ".join(each._person(_NAME, _ADDRESSES) for each in chosen)
        if _SENT_AT in self._numbers:
            since_1601 = timedelta(microseconds=self._numbers[_SENT_AT] // 10)
            headers["Date"] = format_datetime(datetime(1601, 1, 1, tzinfo=UTC) + since_1601)
        return headers

    def _attach_to(self, mail: EmailMessage, body: str) -> None:
        name = " ".join(self._text(*_FILE_NAMES).split()) or "attachment"
        inner_path = f"{self._path}__substg1.0_{_ATTACHMENT:04X}000D/"
        content_id = self._text(_CONTENT_ID)
        if f"{inner_path}__properties_version1.0" in self._streams:
            inner = _Folder(self._file, self._streams, inner_path, header_size=24, encoding=self._encoding)
            mail.add_attachment(inner.to_mail(), filename=name.removesuffix(".msg"))
        elif content_id and f"cid:{content_id}" in body:
            mail.add_attachment(self._bytes(_ATTACHMENT), "image", "png", disposition="inline", filename=name, cid="<>")
        else:
            mail.add_attachment(self._bytes(_ATTACHMENT), "application", "octet-stream", filename=name)

    def _subfolders(self, prefix: str) -> list["_Folder"]:
        folders = []
        for number in count():
            path = f"{self._path}{prefix}{number:08X}"
            if path not in self._streams:
                break
            folders.append(_Folder(self._file, self._streams, f"{path}/", header_size=8, encoding=self._encoding))
        return folders

    def _person(self, name_key: int, address_keys: tuple[int, ...]) -> str:
        name = self._text(name_key)
        address = self._text(*address_keys)
        if "@" not in address or address == name:  # Exchange has addresses of its own, which say nothing.
            return name
        return f"{name} <{address}>"

    def _codec(self, key: int) -> str:
        return codec_of_code_page(self._numbers.get(key, 0) & 0xFFFF)

    def _bytes(self, key: int, kind: str = "0102") -> bytes:
        return self._streams.read(f"{self._path}__substg1.0_{key:04X}{kind}")

    def _text(self, *keys: int) -> str:
        """The first of these properties that has any text."""
        for key in keys:
            text = utf16(self._bytes(key, "001F"))
            narrow = self._bytes(key, "001E").rstrip(b"\0")
            if narrow:
                encoding = self._encoding or self._file.options.encoding or self._codec(_INTERNET_CODE_PAGE)
                text = decode(narrow, self._file.name, encoding or None)
            if text:
                return text
        return ""
