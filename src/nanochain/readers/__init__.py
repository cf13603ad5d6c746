"""Bytes to text and tables, a format at a time. `loading` imports a reader when it meets a file of that format."""
