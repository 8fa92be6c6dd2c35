"""LMCache: in the engine's process, and as the MP server and its coordinator."""
