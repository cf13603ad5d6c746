"""The index, its ranking and folder sync."""
