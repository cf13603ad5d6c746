"""The formats that nanochain reads without a registered reader."""

_SOURCE_CODE = """
.py .pyi .js .jsx .mjs .cjs .ts .tsx .vue .svelte .java .kt .kts .scala .groovy .gradle .c .h .cc .cpp .cxx .hpp .m
.mm .cs .fs .vb .go .rs .zig .swift .dart .rb .php .pl .pm .lua .r .jl .ex .exs .erl .hs .ml .clj .sql .sh .bash .zsh
.ps1 .bat .css .scss .less .proto .graphql .tf .cmake .yaml .yml .toml .ini .cfg dockerfile makefile
""".split()  # noqa: SIM905

# The module that reads each extension. A key without a dot is a whole file name, in lower case.
READERS = {
    ".pdf": "pdf",
    **dict.fromkeys([".png", ".jpg", ".jpeg", ".tif", ".tiff", ".bmp", ".webp", ".gif"], "image"),
    **dict.fromkeys([".txt", ".text", ".md", ".markdown", ".mdx", ".rst", ".adoc", ".tex", ".qmd", ".rmd"], "plain"),
    **dict.fromkeys(["readme", "license", "licence", "changelog"], "plain"),
    ".vtt": "plain",
    **dict.fromkeys(_SOURCE_CODE, "plain"),
    **dict.fromkeys([".html", ".htm", ".xhtml"], "html"),
    **dict.fromkeys([".csv", ".tsv"], "tables.delimited"),
    **dict.fromkeys([".docx", ".docm", ".dotx", ".doc", ".rtf", ".odt", ".ott"], "office"),
    **dict.fromkeys([".xlsx", ".xlsm", ".xltx", ".xls", ".ods", ".ots"], "office"),
    **dict.fromkeys([".pptx", ".pptm", ".ppsx", ".potx", ".ppt", ".pps", ".odp", ".otp"], "office"),
    **dict.fromkeys([".mht", ".mhtml"], "office"),
    **dict.fromkeys([".json", ".jsonl", ".ndjson"], "json_data"),
    ".xml": "xml_data",
    **dict.fromkeys([".vcf", ".ics"], "cards"),
    ".ipynb": "notebook",
    ".epub": "epub",
    ".eml": "mail",
    ".msg": "mail.outlook",
    ".zip": "archive",
}

# Modules whose files hold other files.
CONTAINER_READERS = {"mail", "mail.outlook", "archive"}

# Modules that take time and memory in proportion to the file, so that they need no worker process.
IN_PROCESS_READERS = {"plain", "tables.delimited"}

# What to save a file as, when its own format cannot be read.
SAVE_AS = {".pages": ".docx", ".key": ".pptx", ".numbers": ".xlsx", ".xlsb": ".xlsx", ".7z": ".zip", ".rar": ".zip"}


def is_source_code(name: str) -> bool:
    """Whether a file of this name is source code or configuration, which is cut at definitions."""
    _, dot, ending = name.lower().rpartition("/")[2].rpartition(".")
    return dot + ending in _SOURCE_CODE
