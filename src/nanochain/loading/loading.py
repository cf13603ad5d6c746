"""Files and folders to Documents."""

import os
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from nanochain._core.progress import progress
from nanochain.errors import InputError, warn
from nanochain.loading.file_warnings import FileWarnings, listed
from nanochain.loading.folders import FoundFiles, checked_path, is_url, walk
from nanochain.loading.input_file import NoTextError
from nanochain.loading.options import Globs, Ocr, ReadOptions
from nanochain.loading.reading import FileResult, read_data, read_files
from nanochain.loading.registry import HOW_TO_READ_PICTURES, is_image, why_unsupported
from nanochain.text.document import Document


def load_documents(
    path_or_url: str | os.PathLike[str],
    *,
    encoding: str | None = None,
    include: Globs = None,
    exclude: Globs = None,
    ocr: Ocr = None,
    hidden: bool = False,
    follow_links: bool = False,
) -> Iterator[Document]:
    """Read a file, a web page, or every supported file under a folder, in order of path.

    In a folder, a file that cannot be read is named in a NanochainWarning and the rest load.

    Args:
        path_or_url: A file, a folder, or an http or https URL.
        encoding: The encoding of text files, such as "cp1252". By default it is detected. Files that are
            plainly Unicode are read as such, so one name serves a mixed folder.
        include: A glob or a list of globs, such as "*.pdf" or "reports/". Only files that match are read.
        exclude: A glob or a list of globs. Files that match are not read, even inside a zip file or a mail.
        ocr: How scans and images are read. True reads them on this machine, with the `ocr` extra. A ChatModel that
            sees images reads them instead. False skips them. By default, True if the extra is installed.
        hidden: Whether to read hidden files, and hidden sheets, columns, slides and text.
        follow_links: Whether to follow links that lead out of the folder.

    Returns:
        An iterator with a Document for each file, and for each file inside a zip file or a mail.

    Raises:
        InputError: If the path or an option is not valid, or if a file that was given alone cannot be read.
    """
    options = ReadOptions(encoding, include, exclude, ocr, hidden, follow_links)
    if is_url(path_or_url):
        from nanochain.loading.web import read_url

        with closing(FileWarnings()) as warnings:
            return iter(_documents_of(read_url(str(path_or_url), options), warnings, is_alone=True))
    root = checked_path(path_or_url)
    found = find_files(root, options)
    if found.unsupported and not root.is_dir():
        raise InputError(why_unsupported(root.name))
    if found.unsupported:
        warn(describe_unsupported(list(found.unsupported)))
    return _read_all(root, found, options)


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
        raise InputError(
            f"{root.name} does not end in {' or '.join(sorted(wanted))}. "
            "Add its type to extensions=, or use load_documents."
        )
    uses = Counter(source.rpartition("/")[2] for source in found.supported)
    pairs = []
    for document in _read_all(root, found, options):
        name = document.source.rpartition("/")[2]
        if uses[name] > 1 or document.source not in found.supported:
            name = document.source
        pairs.append((name, document.text))
    return pairs


def find_files(root: str | os.PathLike[str], options: ReadOptions | None = None) -> FoundFiles:
    """The files under a folder, or the one file, sorted by whether they can be read."""
    return walk(checked_path(root), options=options or ReadOptions())


def parse_document(data: bytes, kind: str, source: str, encoding: str | None = None) -> Document:
    """The text of these bytes, with that of any files inside. `kind` is a file extension, such as ".pdf"."""
    result = read_data(data, source, kind, ReadOptions(encoding))
    if result.error:
        raise result.error
    for note in result.notes:
        warn(note)
    if len(result.documents) == 1:
        return result.documents[0]
    return Document(source, "\n\n".join(f"# {each.source}\n\n{each.text}" for each in result.documents))


def describe_unsupported(sources: list[str]) -> str:
    """One message for all the files that have no reader."""
    if len(sources) == 1:
        return f"Skipped a file. {why_unsupported(sources[0])}"
    message = f"Skipped {len(sources)} files of types that cannot be read: {listed(sources)}."
    if any(map(is_image, sources)):
        message += f" {HOW_TO_READ_PICTURES}"
    return message


def describe_ignored(sources: list[str]) -> str:
    """One message for all the files and folders that git ignores."""
    return f"Left out what git ignores: {listed(sorted(sources))}. To read one, give its whole path in include=."


def _read_all(root: Path, found: FoundFiles, options: ReadOptions) -> Iterator[Document]:
    with closing(FileWarnings()) as warnings:
        for source, problem in [*found.unreadable.items(), *found.refused.items()]:
            warnings.warn(problem, source)
    if found.ignored:
        warn(describe_ignored(found.ignored))
    is_alone = list(found.supported.values()) == [root]
    if is_alone:
        options = replace(options, include=list(found.supported))  # It is read even if it holds keys.
    results = read_files(found.supported, options)
    with (
        closing(FileWarnings()) as warnings,
        progress("Reading", len(found.supported), "files") as advance,
        closing(results),
    ):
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
        warn(str(result.error))
        return [Document(result.source, "")]
    raise result.error
