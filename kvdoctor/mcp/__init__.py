"""The read-only commands as tools of the Model Context Protocol."""
