"""Files and folders to Documents."""

import inspect
import os
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import IO, Any, Unpack

from nanochain._core.progress import progress
from nanochain.errors import InputError, warn
from nanochain.loading.file_warnings import FileWarnings, listed
from nanochain.loading.folders import FoundFiles, checked_path, describe_ignored, find_files, is_url, local_path, walk
from nanochain.loading.formats import (
    HOW_TO_READ_PICTURES,
    MAX_FILE_BYTES,
    READERS,
    NoTextError,
    check_size,
    file_type,
    is_supported,
    why_unsupported,
)
from nanochain.loading.options import ReadKeywords, ReadOptions, takes_read_options
from nanochain.loading.reading import FileResult, read_data, read_files
from nanochain.text.cleaning import escaped
from nanochain.text.document import Document

_READ_BYTES = 1 << 20  # from an open file at a time


@takes_read_options
def load_documents(
    path_or_url: str | os.PathLike[str] | bytes | bytearray | memoryview | IO[bytes],
    *,
    name: str | None = None,
    **options: Unpack[ReadKeywords],
) -> Iterator[Document]:
    """Read a file, a web page, an upload, or every supported file under a folder, in order of path.

    In a folder, a file that cannot be read is named in a NanochainWarning and the rest load.

    Args:
        path_or_url: A file, a folder, an http or https URL, or an fsspec URL such as "s3://bucket/reports".
            Or a file's bytes, or an open binary file, which is read from its start and left open.
        name: The name of the bytes or the open file, such as "report.pdf". Its extension tells the format.
            By default, the open file's own name.
        **options: The read options.

    Returns:
        An iterator with a Document for each file, and for each file inside a zip file, a mailbox or a mail.

    Raises:
        InputError: If the path or an option is not valid, or if a file that was given alone cannot be read.
    """
    reading = ReadOptions(**options)
    if isinstance(path_or_url, bytes | bytearray | memoryview) or hasattr(path_or_url, "read"):
        return _alone(_read_upload(path_or_url, name, reading))
    if name is not None:
        raise InputError("name= is for bytes or an open file. A path or a URL has a name of its own.")
    if is_url(path_or_url):
        from nanochain.loading.remote import read_url

        return _alone(read_url(str(path_or_url), reading))
    found = find_files(path_or_url, reading)
    root = local_path(path_or_url)
    if found.unsupported and not root.is_dir():
        raise InputError(escaped(why_unsupported(root.name)))
    if found.unsupported:
        warn(escaped(_describe_unsupported(list(found.unsupported))))
    return _read_all(root, found, reading)


def load_files_from_path(
    path: str | os.PathLike[str], *, extensions: Iterable[str] = (".pdf", ".txt"), encoding: str | None = None
) -> list[tuple[str, str]]:
    """Read a file, or each file under a folder that has one of the extensions.

    Args:
        path: A file or a folder.
        extensions: The types of file to read. A type that has no reader is read as plain text.
        encoding: The encoding of text files. By default it is detected.

    Returns:
        The name and the text of each file. Files that share a name are given their paths from the folder.

    Raises:
        InputError: If the path is not valid, or if a file that was given alone cannot be read.
    """
    root = checked_path(path)
    options = ReadOptions(encoding)
    if isinstance(extensions, str):
        extensions = [extensions]
    wanted = {"." + ending.lower().lstrip("*.") for ending in extensions}
    found = walk(root, wanted, options)
    if found.unsupported and not root.is_dir():
        raise InputError(f"{root.name} does not end in {' or '.join(sorted(wanted))}. Add its type to extensions=.")
    uses = Counter(source.rpartition("/")[2] for source in found.supported)
    pairs = []
    for document in _read_all(root, found, options):
        name = document.source.rpartition("/")[2]
        if uses[name] > 1 or document.source not in found.supported:
            name = document.source
        pairs.append((name, document.text))
    return pairs


def parse_document(data: bytes, kind: str, source: str) -> Document:
    """The text of these bytes, with that of any files inside. `kind` is a file extension, such as ".pdf"."""
    result = read_data(data, source, kind, ReadOptions())
    if result.error:
        raise result.error
    documents = list(_alone(result))
    if len(documents) == 1:
        return documents[0]
    return Document(source, "\n\n".join(f"# {each.source}\n\n{each.text}" for each in documents))


def _describe_unsupported(sources: list[str]) -> str:
    """One message for all the files that have no reader."""
    if len(sources) == 1:
        return f"Skipped a file. {why_unsupported(sources[0])}"
    message = f"Skipped {len(sources)} files of types that cannot be read: {listed(sources)}."
    if any(READERS.get(file_type(source)) == "image" for source in sources):
        message += f" {HOW_TO_READ_PICTURES}"
    return message


def _read_upload(upload: Any, name: str | None, options: ReadOptions) -> FileResult:
    if name is None and isinstance(getattr(upload, "name", None), str):
        name = Path(upload.name).name
    if not isinstance(name, str) or not name.strip():
        raise InputError('Give the file\'s name too, as in name="report.pdf". Its extension tells the format.')
    name = escaped(name)
    if not is_supported(name, options):
        raise InputError(why_unsupported(name))
    data = _bytes_of(upload, name) if hasattr(upload, "read") else upload
    check_size(name, memoryview(data).nbytes, MAX_FILE_BYTES)
    return read_data(bytes(data), name, file_type(name), options)


def _bytes_of(file: Any, name: str) -> bytearray:
    """An open file's bytes, up to just past the limit."""
    if inspect.iscoroutinefunction(file.read):
        raise InputError(f"{name} is an async file. Pass its bytes: await file.read().")
    data = bytearray()
    try:
        if hasattr(file, "seekable") and file.seekable():
            file.seek(0)
        while len(data) <= MAX_FILE_BYTES and (block := file.read(_READ_BYTES)):
            data += block
    except (TypeError, UnicodeError):
        raise InputError(f'{name} is open as text. Open it with "rb".') from None
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot read {name}: {error}") from error
    return data


def _alone(result: FileResult) -> Iterator[Document]:
    with FileWarnings() as warnings:
        return iter(_documents_of(result, warnings, is_alone=True))


def _read_all(root: Path, found: FoundFiles, options: ReadOptions) -> Iterator[Document]:
    is_alone = list(found.supported.values()) == [root]
    if is_alone:
        options = replace(options, include=list(found.supported))  # It is read even if it holds keys.
    results = read_files(found.supported, options)
    with FileWarnings() as warnings, progress("Reading", len(found.supported), "files") as advance, closing(results):
        for source, problem in (found.unreadable | found.refused).items():
            warnings.warn(problem, source)
        if found.ignored:
            warn(escaped(describe_ignored(found.ignored)))
        for result in results:
            yield from _documents_of(result, warnings, is_alone)
            advance(1)


def _documents_of(result: FileResult, warnings: FileWarnings, is_alone: bool) -> list[Document]:
    """Warn of what was left out. The error of a file that was given alone is raised, unless it is only a scan."""
    for note in result.notes:
        warnings.warn(note, result.source)
    if result.error is None:
        return result.documents
    if not is_alone:
        warnings.warn(f"Skipped a file. {result.error}", result.source)
        return []
    if isinstance(result.error, NoTextError):
        warn(escaped(str(result.error)))
        return [Document(result.source, "")]
    raise result.error
