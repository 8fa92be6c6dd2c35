"""Settings with no command beside them."""
