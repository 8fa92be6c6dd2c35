"""What vLLM, LMCache and their charts do, by version, as data."""
