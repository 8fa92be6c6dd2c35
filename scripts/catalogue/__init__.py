"""Reads facts from the sources of published wheels. The sources are parsed, never imported."""
