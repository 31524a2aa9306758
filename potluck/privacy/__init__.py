"""Differential privacy: its noise, its accounting, and what it can cover."""
