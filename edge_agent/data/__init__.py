"""The data that this device offers, and what it has cached."""
