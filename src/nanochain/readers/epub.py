"""E-books. Their chapters are web pages, which are read in the book's order."""

from nanochain.errors import InputError
from nanochain.loading.decoding import markup_charset
from nanochain.loading.formats import InputFile
from nanochain.readers.flow import HiddenContent
from nanochain.readers.html import html_to_text
from nanochain.readers.markup import Package, attribute

_ENCRYPTION = "META-INF/encryption.xml"


def read(file: InputFile) -> str:
    package = Package(file)
    contents_path = attribute(package.xml("META-INF/container.xml"), ".//{*}rootfile", "full-path")
    contents = package.xml(contents_path)
    paths = {item.get("id"): package.resolve(contents_path, item.get("href", "")) for item in contents.iter("{*}item")}
    chapters = [paths.get(entry.get("idref"), "") for entry in contents.iter("{*}itemref")]
    if _ENCRYPTION in package:  # It may list only fonts.
        references = package.xml(_ENCRYPTION).iter("{*}CipherReference")
        if any(package.resolve("", reference.get("URI", "")) in chapters for reference in references):
            raise InputError(f"Cannot read {file.name}: it is copy-protected. Use a copy that is not.")

    stylesheet_paths = [path for path in paths.values() if path.endswith(".css") and path in package]
    stylesheets = [package.read(path).decode("latin-1") for path in stylesheet_paths]
    texts = [field.text or "" for field in contents.iter("{*}title", "{*}creator", "{*}description")]
    file.details.title = contents.findtext(".//{*}title", "")
    with HiddenContent(file) as hidden:
        for path in chapters:
            if path in package:
                data = package.read(path)
                texts.append(html_to_text(file.decode(data, markup_charset(data)), hidden, stylesheets))
            else:
                file.report(f"The chapter {path!r} is missing from {file.name}.")
    return "\n\n".join(filter(None, texts))
