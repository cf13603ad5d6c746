"""A progress bar for terminals and notebooks, silent everywhere else."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager


def someone_is_watching() -> bool:
    """Whether this is a terminal or a notebook."""
    in_notebook = type(sys.stderr).__module__.startswith("ipykernel.")
    return in_notebook or (sys.stderr is not None and sys.stderr.isatty())


@contextmanager
def progress(label: str, total: int | None, unit: str) -> Iterator[Callable[[int], object]]:
    """Give a function that advances the bar. The bar appears only once the work has taken a second."""
    if not someone_is_watching():
        yield lambda done: None
        return
    from nanochain._core.progress_bar import Bar

    with Bar(desc=label, total=total, unit=f" {unit}", delay=1, miniters=1, leave=False) as bar:
        yield bar.update
