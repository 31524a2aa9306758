"""The agent as the coordinator hands it out: its wheel, and the files that install it."""
