"""Carries out the scheduler's decisions, and reports back what happens."""
