"""What the command line calls until it uses `Folder`."""

from nanochain.answer.sources import Folder


def open_cached_index(root, options, embedder=None):
    return Folder(root, options, embedder=embedder).index


def sync_cached_index(path, options, embedder=None):
    folder = Folder(path, options, embedder=embedder)
    folder.refresh()
    return folder.index, folder.report


def sync_lazily(index, root, options):
    folder = Folder(root, options, index=index)
    folder.refresh()
    return folder.report
