"""The `edge-agent` commands."""
