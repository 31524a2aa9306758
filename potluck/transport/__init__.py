"""How programs find, trust and talk to each other."""
