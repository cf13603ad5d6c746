"""Turn a folder of invoices, in any format that nanochain reads, into one table with a source for each cell.

python examples/extract_invoices.py examples/invoices > invoices.csv

Replies are kept in invoice-replies.sqlite, so a second run asks only about the files that are new, changed or failed.
"""

import datetime
import sys

from pydantic import BaseModel, Field

import nanochain as nc


class Invoice(BaseModel):
    seller: str
    number: str = Field(description="The invoice's number alone")
    date: datetime.date = Field(description="As YYYY-MM-DD, so 31 January 2025 is 2025-01-31")
    total: float = Field(description="The amount to pay, with tax")
    currency: str = Field(description="Its ISO 4217 code", pattern="^[A-Z]{3}$")


def main(folder: str) -> int:
    table = nc.extract(folder, Invoice, model=nc.ChatModel(cache="invoice-replies.sqlite"))
    print(table.to_csv(), end="")  # For Excel, use table.to_csv("invoices.csv"). For a browser, table.save(...).
    for row in table.failed:
        print(f"{row.source}: {row.error}", file=sys.stderr)
    print(table.summary(), file=sys.stderr)
    return int(bool(table.failed))


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    sys.exit(main(sys.argv[1]))
