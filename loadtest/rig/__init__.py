"""Real servers on loopback, started for one block of code and stopped after it."""
