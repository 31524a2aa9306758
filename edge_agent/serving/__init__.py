"""A trained model at work: behind HTTP, or in the terminal."""
