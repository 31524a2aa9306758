"""Runs the ServerApps of Flower apps, and answers them."""
