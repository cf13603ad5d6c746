"""The formats that nanochain reads without a registered reader."""

# The module that reads each extension. A key without a dot is a whole file name, in lower case.
READERS = {
    ".pdf": "pdf",
    **dict.fromkeys([".txt", ".text", ".md", ".markdown", ".mdx", ".rst"], "plain"),
    **dict.fromkeys([".html", ".htm", ".xhtml"], "html"),
    **dict.fromkeys([".csv", ".tsv"], "delimited"),
    ".docx": "word",
    ".pptx": "slides",
    **dict.fromkeys([".xlsx", ".xlsm"], "workbook"),
}

# Modules whose files hold other files.
CONTAINER_READERS: set[str] = set()

# Modules that take time and memory in proportion to the file, so that they need no worker process.
IN_PROCESS_READERS = {"plain", "delimited"}

# What to save a file as, when its own format cannot be read.
SAVE_AS = {
    **dict.fromkeys([".doc", ".odt", ".rtf", ".pages"], ".docx"),
    **dict.fromkeys([".ppt", ".odp", ".key"], ".pptx"),
    **dict.fromkeys([".xls", ".xlsb", ".ods", ".numbers"], ".xlsx"),
}
