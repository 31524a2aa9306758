"""Assignments, and the slots that carry them out."""
