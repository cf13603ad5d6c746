"""Mail (.eml), and web pages that are saved in the same format (.mht). Each attachment is a document of its own."""

import codecs
import mimetypes
import re
from collections.abc import Iterator
from email import message_from_bytes, policy
from email.headerregistry import HeaderRegistry, UnstructuredHeader
from email.message import EmailMessage
from pathlib import PurePath
from typing import Any

from nanochain.errors import InputError
from nanochain.loading.decoding import decode
from nanochain.loading.formats import READERS, InputFile, Member
from nanochain.readers.flow import HiddenContent
from nanochain.readers.html import html_to_text

_HEADERS = ("Subject", "From", "To", "Cc", "Date")
_SIGNATURES = {"application/pkcs7-signature", "application/x-pkcs7-signature", "application/pgp-signature"}
_EXTENSION = re.compile(r"\.\d?[A-Za-z]\w*$")
_SOFT_LINE_END = re.compile(r"(?<!^--) \n", re.MULTILINE)
# Mail programs write these names for the larger Windows encodings.
_SUPERSETS = {"iso8859-1": "cp1252", "gb2312": "gb18030", "euc_kr": "cp949", "shift_jis": "cp932"}


def _lenient_policy() -> Any:
    """Read addresses and dates as they are written. Parsing them fails on some mail, and changes some."""
    registry: Any = HeaderRegistry()
    for name in _HEADERS:
        registry.map_to_type(name, UnstructuredHeader)
    return policy.default.clone(header_factory=registry)


POLICY = _lenient_policy()


def read(file: InputFile) -> str:
    return read_message(file, _parse(file))


def read_web_archive(file: InputFile) -> str:
    """The text of a saved web page, without its pictures and scripts."""
    with HiddenContent(file) as hidden:
        page = _parse(file).get_body(("html", "plain"))
        if page is None:
            return ""
        return _body_text(file, page, hidden, is_mail=False)


def read_message(file: InputFile, message: EmailMessage) -> str:
    """The headers and the body of a mail. Its attachments are added to the file as members."""
    headers = [f"{name}: {' '.join(value.split())}" for name in _HEADERS for value in message.get_all(name, [])]
    texts = ["\n".join(headers)]
    with HiddenContent(file) as hidden:
        for part in _parts(message):
            if _is_body(part):
                texts.append(_body_text(file, part, hidden, is_mail=True))
            elif not _is_decoration(part, file):
                _add_attachment(file, part)
    return "\n\n".join(filter(None, texts))


def _parse(file: InputFile) -> Any:
    data = file.data
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        data = data.decode("utf-16").encode()
    return message_from_bytes(data.removeprefix(codecs.BOM_UTF8).lstrip(), policy=POLICY)


def _parts(part: Any) -> Iterator[EmailMessage]:
    """The bodies and the attachments. Of several versions of one body, only the richest is given."""
    if part.get_content_maintype() != "multipart" or not part.is_multipart():
        yield part
        return
    leaves = [list(_parts(child)) for child in part.get_payload()]
    chosen = None
    if part.get_content_subtype() == "alternative":
        chosen = next((version for version in reversed(leaves) if any(map(_has_body, version))), None)
    for version in leaves:
        for leaf in version:
            if chosen is None or version is chosen or not _is_body(leaf):
                yield leaf


def _is_body(part: EmailMessage) -> bool:
    is_text = part.get_content_type() in ("text/plain", "text/html") or part.get_content_maintype() == "multipart"
    return is_text and not part.is_attachment() and not part.get_filename()


def _has_body(part: EmailMessage) -> bool:
    return _is_body(part) and bool(_payload(part).strip())


def _is_decoration(part: EmailMessage, file: InputFile) -> bool:
    """Whether a part is a digital signature, or a picture in the body (often a logo) that nothing can read."""
    is_in_body = part.get_content_maintype() == "image" and "Content-ID" in part and not part.is_attachment()
    return part.get_content_type() in _SIGNATURES or (is_in_body and not file.options.ocr)


def _payload(part: Any) -> bytes:
    if part.is_multipart():  # an attached mail
        return b"".join(inner.as_bytes(policy=POLICY.clone(refold_source="none")) for inner in part.get_payload())
    return bytes(part.get_payload(decode=True) or b"")


def _declared_text(file: InputFile, part: EmailMessage) -> str | None:
    """A part's text in the charset that it declares, or None if that is missing or wrong."""
    try:
        charset = codecs.lookup(part.get_content_charset("")).name
        return decode(_payload(part), file.name, _SUPERSETS.get(charset, charset))
    except (LookupError, InputError):
        return None


def _body_text(file: InputFile, part: Any, hidden: HiddenContent, *, is_mail: bool) -> str:
    text = _declared_text(file, part) or decode(_payload(part), file.name, file.options.encoding)
    text = text.replace("\r\n", "\n")
    if part.get_content_subtype() == "html":
        return html_to_text(text, hidden, is_mail=is_mail)
    if str(part.get_param("delsp")).lower() == "yes":
        text = _SOFT_LINE_END.sub("", text)  # The sender broke lines inside words.
    return text.strip()


def _add_attachment(file: InputFile, part: EmailMessage) -> None:
    name = (part.get_filename() or "attachment").replace("/", "_")
    extension = mimetypes.guess_extension(part.get_content_type()) or ""
    if not extension and part.get_content_maintype() in ("text", "message"):
        extension = ".txt"  # such as the report in a returned mail
    if part.get_content_type() == "message/rfc822":
        name = name.removesuffix(".eml") + ".eml"
    elif not _EXTENSION.search(name):
        name += extension
    data = _payload(part)
    if READERS.get(PurePath(name).suffix.lower()) in (
        "plain",
        "tables.delimited",
    ):  # These cannot name their own encoding.
        data = (_declared_text(file, part) or "").encode(errors="replace") or data
    file.add_member(Member(name, len(data), lambda: data))
