"""Reading a web page, or any other document, by its URL."""

import mimetypes
import re
from dataclasses import replace
from urllib.parse import unquote, urlsplit

from nanochain._core.http import HttpRequest, Response, fetch
from nanochain._core.secrets import Secrets, secrets_in_text
from nanochain.errors import InputError, ToolError
from nanochain.loading.options import ReadOptions
from nanochain.loading.reading import FileResult, read_data
from nanochain.loading.registry import file_type, is_supported, why_unsupported

MAX_DOWNLOAD_BYTES = 100_000_000
DOWNLOAD_SECONDS = 120

# Servers give these types to files that they know nothing about.
_VAGUE_TYPES = {"", "text/plain", "application/octet-stream", "binary/octet-stream", "application/zip"}
_OFFICE = "application/vnd.openxmlformats-officedocument."
_KINDS = {
    "text/html": ".html",
    "application/xhtml+xml": ".html",
    "application/xml": ".xml",
    "text/markdown": ".md",
    _OFFICE + "wordprocessingml.document": ".docx",
    _OFFICE + "presentationml.presentation": ".pptx",
    _OFFICE + "spreadsheetml.sheet": ".xlsx",
}


def read_url(url: str, options: ReadOptions) -> FileResult:
    """Download and read one document. Its source is the URL, without any password or key in it.

    Raises:
        InputError: If the download fails, is too large, or is of a type that has no reader.
    """
    secrets = Secrets(secrets_in_text(url))
    source = secrets.redact(re.sub(r"(?<=://)[^/?#]*@", "", url, count=1))
    request = HttpRequest(
        "GET", url, secrets=secrets, timeout=DOWNLOAD_SECONDS, max_bytes=MAX_DOWNLOAD_BYTES, same_host_only=False
    )
    try:
        response = fetch(request)
    except ToolError as error:
        raise InputError(f"Cannot read {source}. {error}") from None
    if response.status != 200:
        raise InputError(f"Cannot read {source}: the server answered {response.status} {response.reason}.")
    if response.cut:
        raise InputError(f"{source} is over the limit of {MAX_DOWNLOAD_BYTES // 10**6} MB. Download it, and read that.")
    kind = _kind(response, options)
    if not is_supported(kind, options):
        raise InputError(why_unsupported(f"{source} ({response.media_type})", kind))
    if response.charset and not options.encoding:
        options = replace(options, encoding=response.charset)
    return read_data(response.body, source, kind, options)


def _kind(response: Response, options: ReadOptions) -> str:
    """The reader to use: by the server's media type, or by the name in the URL if that type says little."""
    media_type = response.media_type
    name = unquote(urlsplit(response.url).path)
    if response.body.startswith(b"%PDF-"):
        return ".pdf"
    if media_type in _VAGUE_TYPES and is_supported(name, options):
        return file_type(name)
    kind = _KINDS.get(media_type) or mimetypes.guess_extension(media_type) or ""
    if is_supported(kind, options):
        return kind
    if is_supported(name, options):
        return file_type(name)
    if not media_type:
        return ".html"
    if media_type.startswith("text/") or media_type.endswith(("+json", "+xml")):
        return ".txt"
    return kind
