"""Mail (.eml, .mbox), and web pages saved in the same format (.mht). Each attachment is a document of its own."""

import codecs
import mimetypes
import re
from contextlib import suppress
from datetime import UTC
from email import message_from_bytes
from email.errors import HeaderParseError
from email.header import decode_header
from email.message import Message
from email.policy import Compat32
from email.utils import parsedate_to_datetime
from functools import partial
from typing import Any

from nanochain.errors import InputError
from nanochain.loading.decoding import codec_of_label, markup_charset
from nanochain.loading.formats import InputFile, Member
from nanochain.readers.flow import HiddenContent
from nanochain.readers.html import html_to_text
from nanochain.text.cleaning import clean_text
from nanochain.text.document import Mail

_HEADERS = ("Subject", "From", "To", "Cc", "Date")
_SIGNATURES = {"application/pkcs7-signature", "application/x-pkcs7-signature", "application/pgp-signature"}
_SEALED = {"multipart/encrypted", "application/pkcs7-mime", "application/x-pkcs7-mime"}
_SEALED_MARK = "[unread encrypted content]"
_PGP_MESSAGE = re.compile(r"-----BEGIN PGP MESSAGE-----.*?(?:-----END PGP MESSAGE-----|\Z)", re.DOTALL)
_EXTENSION = re.compile(r"\.\d?[A-Za-z]\w*$")
_SOFT_LINE_END = re.compile(r"(?<!^--) \n", re.MULTILINE)
_PICTURE = re.compile(r"\[Picture.*\]")
_ENCODED_WORDS = re.compile(r"(?:=\?[\w*:.-]+\?[bq]\?[ ->@-~]*\?=(?:\s+(?==\?))?)+", re.IGNORECASE | re.ASCII)
_PERSON = re.compile(r'(?:"(?:\\.|[^"\\])*+"|\([^()]*\)|=\?\S+?\?=|[^,;])+')
_HEADER_BLOCK = re.compile(rb"\n--[^\r\n]++\r?\n(?:(?!--|[\w+/]{60})[^\r\n]++\r?\n)++")  # after a boundary
# Not every program escapes a line of the body that starts with "From ", so a time and a header must follow.
_NEXT_IN_MAILBOX = re.compile(rb"\nFrom (?:(?<=\A\nFrom ).*|\S*\r?|.*\d:\d\d.*)\n(?=[\w-]+:)")
_ESCAPED_FROM = re.compile(rb"\n>(?=>*From )")
_DELETED = re.compile(rb"X-Mozilla-Status: \w{3}[89a-f]", re.IGNORECASE)  # Thunderbird keeps these until it compacts.
_HEADER_LINE = re.compile(rb"[!-9;-~]+:|[ \t]")


class _Part(Message):
    """A part whose attached mail stays bytes. The parser would not decode one that is sent in base64."""

    def get_content_maintype(self) -> str:
        return super().get_content_maintype().replace("message", "application")


class _RawHeaders(Compat32):
    """Headers as they are written. Parsing them fails on some mail, and uses Python's narrower encodings."""

    def header_fetch_parse(self, name: str, value: str) -> str:
        return "".join(value.splitlines()).strip()


def read(file: InputFile) -> str | None:
    if not re.search(r"[./]mbox(\?[^/]*)?$", f"/{file.name}".lower()):
        return read_mail(file)
    before, *mails = _NEXT_IN_MAILBOX.split(b"\n" + _mail_bytes(file.data))
    if before.strip():
        raise InputError(f'Cannot read {file.name}: a mailbox opens with "From ". If it is one mail, name it .eml.')
    for number, mail in enumerate(mails, 1):
        if file.options.hidden or not _DELETED.match(mail):
            file.add_member(Member(f"{number}.eml", len(mail), partial(_ESCAPED_FROM.sub, b"\n", mail)))
    return None


def read_mail(file: InputFile) -> str:
    """The headers and the body of one mail."""
    message = _parse(file.data)
    headers = _headers(file, message)
    file.details.title = _decode_words(file, headers["Subject"])
    file.details.mail = _mail(file, headers)
    lines = [f"{name}: {' '.join(_decode_words(file, value).split())}" for name, value in headers.items() if value]
    with HiddenContent(file) as hidden:
        text = "\n\n".join(filter(None, ["\n".join(lines), _read_part(file, message, hidden)]))
    if _SEALED_MARK in text:
        file.report(
            f"{file.name} is encrypted, or signed in an opaque form, so its content is left out. "
            "Open it in your mail program, and save its text and attachments."
        )
    return text


def read_web_archive(file: InputFile) -> str:
    """The text of a saved web page, without its pictures and scripts."""
    parts = list(_parse(file.data).walk())
    pages = [part for kind in ("text/html", "text/plain") for part in parts if part.get_content_type() == kind]
    with HiddenContent(file) as hidden:
        return _body_text(file, pages[0], hidden, is_mail=False) if pages else ""


def _mail_bytes(data: bytes) -> bytes:
    """A mail or a mailbox as it was before an editor or an old Mac saved it."""
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        data = data.decode("utf-16").encode()
    if b"\n" not in data:
        data = data.replace(b"\r", b"\n")
    return data.removeprefix(codecs.BOM_UTF8).lstrip()


def _parse(data: bytes) -> Message:
    data = re.sub(rb"=[ \t]+(?=\r?\n)", b"=", data)  # Python misses a quoted-printable line break that is padded.
    boundary = b"\n--top\n"  # With this before them, the mail's own headers are mended like a part's.
    mended = _HEADER_BLOCK.sub(_mend_headers, boundary + _mail_bytes(data))
    return message_from_bytes(mended.removeprefix(boundary), _Part, policy=_RawHeaders())


def _mend_headers(block: re.Match[bytes]) -> bytes:
    """At a stray line the parser takes the other headers for the body, and so does not learn how that is encoded."""
    _, boundary, *lines = block[0].splitlines(keepends=True)
    names = (b"content-", b"subject:", b"from:", b"to:", b"date:") if block.start() == 0 else (b"content-",)
    last = max((number for number, line in enumerate(lines) if line.lower().startswith(names)), default=0)
    is_base64 = b"transfer-encoding: base64" in block[0].lower()
    for number, line in enumerate(lines):
        if not _HEADER_LINE.match(line) and (number < last or is_base64):
            before = lines[number - 1].lower().rstrip()
            goes_on = number > 0 and (before.startswith(b"subject:") or before.endswith((b";", b",")))
            lines[number] = (b" " if goes_on else b"X-Stray: ") + line
    return b"".join([b"\n", boundary, *lines])


def _headers(file: InputFile, message: Message) -> dict[str, str]:
    """The headers that a person sees. Any that are in raw 8-bit text are probably in the body's encoding."""
    raw = "\n".join(", ".join(message.get_all(name, [])) for name in _HEADERS).encode(errors="surrogateescape")
    body = next(filter(_is_body, (part for part in message.walk() if not part.is_multipart())), Message())
    charset = body.get_content_charset("").replace("us-ascii", "")
    sample = raw if charset or raw.isascii() else raw + b"\n" + _payload(body)
    return dict(zip(_HEADERS, raw.decode(file.codec_for(sample, charset), "replace").split("\n"), strict=False))


def _decode_words(file: InputFile, header: str) -> str:
    """A header with each "=?gb2312?b?...?=" decoded."""

    def decode(data: bytes, charset: str) -> str:
        with suppress(LookupError, UnicodeError):
            return data.decode(codec_of_label(charset.partition("*")[0]))
        return file.decode(data)

    def decode_run(words: re.Match[str]) -> str:
        with suppress(HeaderParseError):
            return "".join(decode(data, charset or "") for data, charset in decode_header(words[0]))
        return words[0]

    return clean_text(_ENCODED_WORDS.sub(decode_run, header))


def _mail(file: InputFile, headers: dict[str, str]) -> Mail | None:
    def people(*names: str) -> list[str]:
        found = [each for name in names for each in _PERSON.findall(headers[name]) if not each.strip().endswith(":")]
        return [" ".join(_decode_words(file, each).replace('"', "").split()) for each in found if each.strip()]

    date = None
    with suppress(ValueError, OverflowError):
        date = parsedate_to_datetime(headers["Date"])
        date = date.replace(tzinfo=date.tzinfo or UTC)
    mail = Mail(date, ", ".join(people("From")), tuple(people("To", "Cc")))
    return mail if any(mail) else None


def _read_part(file: InputFile, part: Any, hidden: HiddenContent) -> str:
    """The text of the bodies in a part. Its attachments are added to the file as members."""
    kind = part.get_content_type()
    if kind in _SEALED or (part.get_filename() or "").lower() == "smime.p7m":
        return _SEALED_MARK
    if part.is_multipart() and kind.startswith("multipart/"):
        texts = [_read_part(file, child, hidden) for child in part.get_payload()]
        if kind == "multipart/alternative":  # The richest version comes last, but may be empty or only a picture.
            with_words = [text for text in texts if re.search(r"\w", _PICTURE.sub("", text))]
            return with_words[-1] if with_words else max(texts, key=len, default="")
        return "\n\n".join(filter(None, texts))
    if _is_body(part):
        return _PGP_MESSAGE.sub(_SEALED_MARK, _body_text(file, part, hidden, is_mail=True))
    if kind not in _SIGNATURES:
        _add_attachment(file, part)
    return ""


def _is_body(part: Message) -> bool:
    is_text = part.get_content_type() in ("text/plain", "text/html") or part.get_content_maintype() == "multipart"
    return is_text and part.get_content_disposition() != "attachment" and not part.get_filename()


def _payload(part: Any) -> bytes:
    if part.is_multipart():  # the report in a returned mail
        return b"".join(inner.as_bytes() for inner in part.get_payload())
    return bytes(part.get_payload(decode=True) or b"")


def _body_text(file: InputFile, part: Message, hidden: HiddenContent, *, is_mail: bool) -> str:
    data = _payload(part)
    text = file.decode(data, part.get_content_charset() or markup_charset(data)).replace("\r\n", "\n")
    if part.get_content_subtype() == "html":
        return html_to_text(text, hidden, is_mail=is_mail, details=None if is_mail else file.details)
    if str(part.get_param("delsp")).lower() == "yes":
        text = _SOFT_LINE_END.sub("", text)  # The sender broke lines inside words.
    return text.strip()


def _add_attachment(file: InputFile, part: Message) -> None:
    kind = part.get_content_type()
    stated = part.get_param("filename", header="Content-Disposition") or part.get_param("name") or "attachment"
    charset, _, name = stated if isinstance(stated, tuple) else ("", "", stated)  # get_filename knows fewer labels.
    name = _decode_words(file, file.decode(name.encode("latin-1", "surrogateescape"), charset or "")).replace("/", "_")
    if kind in ("message/rfc822", "message/global"):
        name = name.removesuffix(".eml") + ".eml"
    elif not _EXTENSION.search(name):
        name += mimetypes.guess_extension(kind) or (".txt" if kind.startswith(("text/", "message/")) else "")
    data = _payload(part)
    is_in_body = kind.startswith("image/") and "Content-ID" in part and part.get_content_disposition() != "attachment"
    file.add_member(Member(name, len(data), lambda: data, part.get_content_charset(""), is_decoration=is_in_body))
