"""From a script's words to their values."""
