"""Who trains what, and when a round closes. Nothing here does I/O."""
