"""A conversation's memory: a summary, the recent messages, and search over all of them."""
