"""The server that schedules rounds, and the `coordinator` command."""
