"""Load, hits and transfers under traffic."""
