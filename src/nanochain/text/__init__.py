"""Documents, chunks, sentences and quotations."""
