"""What the agent sends and receives, and the volunteer's limits on it."""
