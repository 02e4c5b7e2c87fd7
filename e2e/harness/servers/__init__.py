"""Real servers on loopback ports, one module each."""
