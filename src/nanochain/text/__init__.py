"""Files to text, text to chunks, and counting."""
