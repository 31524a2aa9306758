"""What an owner does to jobs once they exist: one at a time, and as sweeps."""
