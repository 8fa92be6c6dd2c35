"""Shell, YAML, JSON, flags and log lines as text. Nothing here knows a product."""
