"""Live sources. Each reads one thing, under a deadline, into the model."""
