"""Turn a folder of invoices, in any format that nanochain reads, into one CSV table.

python examples/extract_invoices.py examples/invoices > invoices.csv

Replies are kept in invoice-replies.sqlite, so a second run asks only about the files that are new, changed or failed.
"""

import csv
import datetime
import sys
import warnings

from pydantic import BaseModel, Field

import nanochain as nc


class Invoice(BaseModel):
    seller: str
    number: str = Field(description="The invoice's number alone")
    date: datetime.date = Field(description="As YYYY-MM-DD, so 31 January 2025 is 2025-01-31")
    total: float = Field(description="The amount to pay, with tax")
    currency: str = Field(description="Its ISO 4217 code", pattern="^[A-Z]{3}$")


def main(folder: str) -> int:
    with warnings.catch_warnings(record=True) as caught:  # A file that cannot be read gives a warning.
        warnings.simplefilter("always", nc.NanochainWarning)
        loaded = list(nc.load_documents(folder))
    documents = [document for document in loaded if document.text.strip()]
    problems = [str(warning.message) for warning in caught]
    problems += [f"{document.source}: it has no text." for document in loaded if not document.text.strip()]

    prompts = [f"Extract the details of this invoice.\n\n{document.text}" for document in documents]
    results = nc.ChatModel(cache="invoice-replies.sqlite").map(prompts, output=Invoice, concurrency=8)

    table = csv.DictWriter(sys.stdout, ["file", *Invoice.model_fields], lineterminator="\n")
    table.writeheader()
    for document, result in zip(documents, results, strict=True):
        if isinstance(result, nc.ModelError):
            problems.append(f"{document.source}: {result}")
        else:
            table.writerow({"file": document.source, **result.parsed.model_dump()})

    usage = results.usage
    summary = f"{len(results) - len(results.failed)} invoices, {len(problems)} problems, {usage.total_tokens:,} tokens"
    print(*problems, summary, sep="\n", file=sys.stderr)
    if usage.cost:
        print(f"This run cost ${usage.cost:.4f}", file=sys.stderr)
    return int(bool(problems))


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    sys.exit(main(sys.argv[1]))
