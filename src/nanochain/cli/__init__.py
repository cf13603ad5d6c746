"""The `nanochain` command."""
