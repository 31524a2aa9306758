"""What the coordinator and the agent share."""

__version__ = "0.1.0"
