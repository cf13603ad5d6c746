"""What a sync left out, in a few lines however many files there are."""

from nanochain.errors import warn
from nanochain.search.sync import SyncReport

MOST_LINES = 10
MOST_NAMES = 5


def describe_unread(report: SyncReport) -> list[str]:
    """A line for each reason that files were not read, and for each file that was read only in part."""
    return _first_lines(_by_reason(report.failed + report.skipped, report)) + _first_lines(report.notes)


def describe_failed(report: SyncReport) -> list[str]:
    """A line for each reason that documents could not be read. It names no file that was left out on purpose."""
    return _first_lines(_by_reason(report.failed, report))


def warn_of_skipped(report: SyncReport) -> None:
    """Name the skipped files in one warning. The sync itself has warned of those that failed."""
    if report.skipped:
        warn("\n".join(_first_lines(_by_reason(report.skipped, report))))


def _by_reason(names: list[str], report: SyncReport) -> list[str]:
    """Each reason once, with the other files that it applies to."""
    groups: dict[str, list[str]] = {}
    for name in names:
        groups.setdefault(report.reasons[name].replace(name, "", 1), []).append(name)

    lines = []
    for first, *others in groups.values():
        line = report.reasons[first]
        if len(others) > MOST_NAMES:
            line += f" The same goes for {', '.join(others[:MOST_NAMES])} and {len(others) - MOST_NAMES:,} more."
        elif others:
            line += f" The same goes for {', '.join(others)}."
        lines.append(line)
    return lines


def _first_lines(lines: list[str]) -> list[str]:
    if len(lines) <= MOST_LINES:
        return lines
    return [*lines[:MOST_LINES], f"There are {len(lines) - MOST_LINES:,} more. `nanochain index` lists them all."]
