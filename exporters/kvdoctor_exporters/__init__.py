"""The long-running agent and its exporters."""
