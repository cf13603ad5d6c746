"""Outlook's mail, contacts, appointments and tasks (.msg). Each is turned into an ordinary mail, and read as one."""

import struct
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from email.message import EmailMessage
from email.utils import format_datetime
from functools import cached_property
from itertools import count, takewhile

import compressed_rtf

from nanochain.loading.decoding import codec_of_code_page
from nanochain.loading.formats import Details, InputFile
from nanochain.readers import mail, office
from nanochain.readers.compound import CompoundFile, utf16
from nanochain.readers.office.rtf import unwrap_html
from nanochain.text.cleaning import clean_text

# The numbers of properties, from Microsoft's [MS-OXPROPS]. Each file has numbers of its own for those from 0x8000.
_CLASS = 0x001A
_SUBJECT = 0x0037
_SENT_AT = (0x0039, 0x0E06)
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
_LOCALE = 0x3FF1
_CODE_PAGE = 0x3FFD
_TEXT_FIELDS = {
    "Name": (_NAME,),
    "Company": (0x3A16,),
    "Department": (0x3A18,),
    "Job title": (0x3A17,),
    "Email": (0x8083, 0x8093, 0x80A3),
    "Work phone": (0x3A08, 0x3A1B, 0x3A57),
    "Home phone": (0x3A09, 0x3A2F),
    "Mobile phone": (0x3A1C,),
    "Other phone": (0x3A1A, 0x3A1F, 0x3A21),
    "Fax": (0x3A23, 0x3A24, 0x3A25),
    "Address": (0x3A15, 0x801A, 0x801B, 0x801C),
    "Web page": (0x3A50, 0x3A51),
    "Location": (0x8208,),
    "Repeats": (0x8232,),
}
_TIME_FIELDS = {"Start": (0x820D, 0x0060), "End": (0x820E, 0x0061)}
_DAY_FIELDS = {"Birthday": (0x3A42,), "Due": (0x8105,)}
# Windows' code page for each language that does not use 1252, by the number of its locale or of the language alone.
_LANGUAGES = {
    874: [0x1E],  # Thai
    932: [0x11],  # Japanese
    936: [0x0804, 0x1004],  # simplified Chinese
    949: [0x12],  # Korean
    950: [0x0404, 0x0C04, 0x1404],  # traditional Chinese
    1250: [0x05, 0x0E, 0x15, 0x18, 0x041A, 0x1B, 0x1C, 0x24],  # Central Europe
    1251: [0x02, 0x19, 0x0C1A, 0x22, 0x23, 0x2F, 0x3F],  # Cyrillic
    1253: [0x08],  # Greek
    1254: [0x1F],  # Turkish
    1255: [0x0D],  # Hebrew
    1256: [0x01, 0x20, 0x29],  # Arabic
    1257: [0x25, 0x26, 0x27],  # Baltic
    1258: [0x2A],  # Vietnamese
}


def read(file: InputFile) -> str:
    item = _Folder(file, CompoundFile(file.data), "", header_size=32)
    return mail.read_mail(replace(file, content=item.to_mail()))


class _Folder:
    """The properties of a mail, a recipient or an attachment. Each long value is a stream of its own."""

    def __init__(
        self, file: InputFile, streams: CompoundFile, path: str, header_size: int, outer: "_Folder | None" = None
    ) -> None:
        self._file = file
        self._streams = streams
        self._path = path
        self._outer = outer
        table = streams.read(f"{path}__properties_version1.0")[header_size:]
        self._numbers: dict[int, int] = dict(struct.iter_unpack("<2xH4xQ", table[: len(table) // 16 * 16]))

    def to_mail(self) -> bytes:
        kind = self._text(_CLASS).lower()
        headers = {"Subject": self._text(_SUBJECT)}
        if not kind.startswith("ipm.contact"):  # Its sender is only whoever typed it in.
            headers |= self._envelope()
        head = "".join(f"{name}: {' '.join(value.split())}\n" for name, value in headers.items() if value).encode()
        attachments = self._subfolders("__attach_version1.0_#")
        if kind.endswith(".multipartsigned") and attachments:  # Its one attachment is the mail as it was sent.
            return head + attachments[0]._bytes(_ATTACHMENT)

        content = EmailMessage()
        content.make_mixed()
        if not kind.startswith("ipm.note"):
            content.add_attachment(self._fields(), disposition="inline")
        rich, subtype = self._rich_body()
        body = EmailMessage()
        body.set_content(self._text(_BODY))
        body.add_alternative(rich, subtype=subtype)
        content.attach(body)
        for attachment in attachments:
            attachment._attach_to(content, rich)
        return head + content.as_bytes()

    def _envelope(self) -> dict[str, str]:
        headers = {"From": self._person(_SENDER_NAME, _SENDER_ADDRESSES)}
        recipients = self._subfolders("__recip_version1.0_#")
        for header, kind in [("To", 1), ("Cc", 2)]:
            chosen = [each for each in recipients if each._numbers.get(_RECIPIENT_KIND, 1) & 3 == kind]
            headers[header] = ", ".join(each._person(_NAME, _ADDRESSES) for each in chosen)
        if sent := self._time(*_SENT_AT):
            headers["Date"] = format_datetime(sent)
        return headers

    def _fields(self) -> str:
        """What a contact, an appointment or a task has in place of a body."""
        lines = []
        for label, keys in _TEXT_FIELDS.items():
            values = filter(None, (", ".join(self._text(key).strip().splitlines()) for key in keys))
            lines += [f"{label}: {value}" for value in dict.fromkeys(values)]
        for label, keys in _TIME_FIELDS.items():
            if time := self._time(*keys):
                lines.append(f"{label}: {time:%Y-%m-%d %H:%M} UTC")
        for label, keys in _DAY_FIELDS.items():
            if time := self._time(*keys):  # midnight where it was entered
                lines.append(f"{label}: {time + timedelta(hours=12):%Y-%m-%d}")
        return "\n".join(lines)

    def _rich_body(self) -> tuple[str, str]:
        """The version of the body that has tables and struck-out text, and "html" or "plain"."""
        html = self._text(_HTML_BODY)
        html = html or self._file.decode(self._bytes(_HTML_BODY), codec_of_code_page(self._number(_INTERNET_CODE_PAGE)))
        if html or not self._bytes(_RICH_BODY):
            return html, "html"
        try:
            rtf = bytes(compressed_rtf.decompress(self._bytes(_RICH_BODY)))
        except Exception:  # The library raises no narrower kind.
            self._file.report(f"The formatted body of {self._file.name} is damaged. Only its plain text is read.")
            return "", "html"
        if html := unwrap_html(rtf) or "":
            return clean_text(html), "html"
        return clean_text("".join(office.read(replace(self._file, content=rtf, details=Details())))), "plain"

    def _attach_to(self, content: EmailMessage, body: str) -> None:
        name = " ".join(self._text(*_FILE_NAMES).split()) or "attachment"
        inner_path = f"{self._path}__substg1.0_{_ATTACHMENT:04X}000D/"
        content_id = self._text(_CONTENT_ID)
        data = self._bytes(_ATTACHMENT)
        if f"{inner_path}__properties_version1.0" in self._streams:
            inner = _Folder(self._file, self._streams, inner_path, header_size=24, outer=self)
            content.add_attachment(inner.to_mail(), "message", "rfc822", filename=name.removesuffix(".msg"))
        elif content_id and f"cid:{content_id}" in body:
            content.add_attachment(data, "image", "png", disposition="inline", filename=name, cid="<>")
        else:
            content.add_attachment(data, "application", "octet-stream", filename=name)

    def _subfolders(self, prefix: str) -> list["_Folder"]:
        paths = takewhile(self._streams.__contains__, (f"{self._path}{prefix}{number:08X}" for number in count()))
        return [_Folder(self._file, self._streams, f"{path}/", header_size=8, outer=self) for path in paths]

    def _person(self, name_key: int, address_keys: tuple[int, ...]) -> str:
        name = self._text(name_key).replace('"', "")
        address = self._text(*address_keys)
        if "," in name or ";" in name:
            name = f'"{name}"'
        if "@" not in address or address == name:  # Exchange has addresses of its own, which say nothing.
            return name
        return f"{name} <{address}>"

    @cached_property
    def _codec(self) -> str:
        """The one encoding of all the item's 8-bit text. That of its HTML body is often another."""
        locale, internet = self._number(_LOCALE), self._number(_INTERNET_CODE_PAGE)
        pages = [page for page, languages in _LANGUAGES.items() if locale in languages or locale & 0x3FF in languages]
        pages += [internet] if internet in _LANGUAGES or internet == 1252 else []
        page = self._number(_CODE_PAGE) or next(iter(pages), 1252 if locale else 0)
        if self._outer and not page:
            return self._outer._codec
        sample = b"\n".join(self._bytes(key, "001E").rstrip(b"\0") for key in (_SUBJECT, _SENDER_NAME, _BODY))
        if sample.isascii():
            return codec_of_code_page(page) or "cp1252"
        return self._file.codec_for(sample, codec_of_code_page(page))

    @cached_property
    def _own_numbers(self) -> dict[int, int]:
        """This file's number for each property that Microsoft numbers from 0x8000."""
        table = self._streams.read("__nameid_version1.0/__substg1.0_00030102")
        entries = struct.iter_unpack("<IHH", table[: len(table) // 8 * 8])
        return {key: 0x8000 + position for key, flags, position in entries if not flags & 1}

    def _own_number(self, key: int) -> int:
        return self._own_numbers.get(key, 0) if key >= 0x8000 else key

    def _number(self, key: int) -> int:
        return self._numbers.get(key, 0) & 0xFFFF

    def _time(self, *keys: int) -> datetime | None:
        for key in keys:
            microseconds = self._numbers.get(self._own_number(key), 0) // 10
            if 0 < microseconds < 9e16:  # Outlook writes the year 4501 for "none".
                return datetime(1601, 1, 1, tzinfo=UTC) + timedelta(microseconds=microseconds)
        return None

    def _bytes(self, key: int, kind: str = "0102") -> bytes:
        return self._streams.read(f"{self._path}__substg1.0_{self._own_number(key):04X}{kind}")

    def _text(self, *keys: int) -> str:
        """The first of these properties that has any text."""
        for key in keys:
            narrow = self._bytes(key, "001E").rstrip(b"\0")
            text = narrow.decode(self._codec, "replace") if narrow else utf16(self._bytes(key, "001F"))
            if text:
                return text
        return ""
