"""This machine's hardware, and the limits that its volunteer has set."""
