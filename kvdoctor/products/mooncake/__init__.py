"""Mooncake's store and transfer engine."""
