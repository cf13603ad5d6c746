"""Writes the binary container of Outlook and old Office files, which no Python library does."""

import struct
from collections import deque

END = 0xFFFFFFFE
FREE = 0xFFFFFFFF
SECTOR = 512
SMALL_SECTOR = 64
FOLDER, STREAM, ROOT = 1, 2, 5


def allocate(sectors, table, data, size):
    """Append data as a chain of sectors, and return the number of the first."""
    if not data:
        return END
    first = len(table)
    count = -(-len(data) // size)
    table += [*range(first + 1, first + count), END]
    sectors += data.ljust(count * size, b"\0")
    return first


def packed(table):
    return struct.pack(f"<{len(table)}I", *table) + b"\xff" * (-4 * len(table) % SECTOR)


def directory_entry(name, kind, sibling, child, start, size):
    encoded = (name + "\0").encode("utf-16-le")
    return struct.pack("<64sHBB3I36xIQ", encoded, len(encoded), kind, 1, FREE, sibling, child, start, size)


def compound_file(tree):
    """The file for a dict of streams of under 4,096 bytes. A dict inside it is a folder."""
    small_sectors, small_table = bytearray(), []
    entries = []
    waiting = deque([("Root Entry", tree, FREE)])
    while waiting:
        name, content, sibling = waiting.popleft()
        if isinstance(content, bytes):
            start = allocate(small_sectors, small_table, content, SMALL_SECTOR)
            entries.append([name, STREAM, sibling, FREE, start, len(content)])
            continue
        first_child = len(entries) + len(waiting) + 1
        entries.append([name, FOLDER, sibling, first_child, 0, 0])
        siblings = [*range(first_child + 1, first_child + len(content)), FREE]
        waiting.extend(zip(content, content.values(), siblings, strict=True))

    sectors, table = bytearray(), [0xFFFFFFFD]  # The first sector holds the table itself.
    entries[0] = ["Root Entry", ROOT, FREE, 1, allocate(sectors, table, small_sectors, SECTOR), len(small_sectors)]
    small_table_start = allocate(sectors, table, packed(small_table), SECTOR)
    directory = allocate(sectors, table, b"".join(directory_entry(*entry) for entry in entries), SECTOR)
    header = bytes.fromhex("d0cf11e0a1b11ae1") + struct.pack("<16x5H10x", 0x3E, 3, 0xFFFE, 9, 6)
    small_table_sectors = len(packed(small_table)) // SECTOR
    header += struct.pack("<9I", 1, directory, 0, 4096, small_table_start, small_table_sectors, END, 0, 0)
    return header.ljust(SECTOR, b"\xff") + packed(table) + bytes(sectors)
