"""Real coordinators, agents and links on loopback, for benchmarks and tests."""
