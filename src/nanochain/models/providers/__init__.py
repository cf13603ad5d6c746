"""One module for each model API. Only these know a wire format."""
