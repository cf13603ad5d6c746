"""tqdm's bar, made safe for programs that fork. It has its own module because tqdm is slow to import."""

from tqdm import tqdm

from nanochain._core.forks import ForkSafeLock


class Bar(tqdm):  # type: ignore[type-arg]
    """A bar with a lock of its own. The default one is shared with forked children, which can leave it held."""

    monitor_interval = 0  # No background thread.


Bar.set_lock(ForkSafeLock(fork_wait=0))
