"""The HTTP server of `good-dist serve`, which needs the `serve` extra."""
