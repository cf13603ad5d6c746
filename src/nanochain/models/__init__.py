"""Chat and embedding models: the only code that knows a provider's wire format."""
