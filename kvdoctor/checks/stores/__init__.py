"""The stores and cache servers behind the engines."""
