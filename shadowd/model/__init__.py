"""One streamed model call, and all that is specific to the Messages format."""
