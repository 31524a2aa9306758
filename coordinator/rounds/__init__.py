"""Who trains what and when a round closes, and the loop that carries those decisions out."""
