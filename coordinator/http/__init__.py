"""The owner's HTTP API."""
