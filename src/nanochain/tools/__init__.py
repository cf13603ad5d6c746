"""`Tool`, the running of a model's calls, and the sources of tools."""
