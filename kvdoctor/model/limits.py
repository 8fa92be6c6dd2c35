"""Bounds on input, set well above what real deployments produce. docs/inputs.md lists them."""

MIB = 2**20

DOCUMENT_BYTES = 64 * MIB  # Any file but a log, which is streamed.
PASTE_CHARACTERS = 4_000_000  # A longer text is not taken apart: it is one format, or a log.
PYTHON_CHARACTERS = 300_000
REPLY_BYTES = 32 * MIB
DECOMPRESSED_BYTES = 16 * 1024 * MIB
LOG_LINE_BYTES = 64 * 1024  # The rest of a longer line is not searched.
NESTING_DEPTH = 100
YAML_ALIAS_NODES = 1_000_000  # Values that aliases may expand to.
EXPANSION_CHARACTERS = 1_000_000  # What the variables in one value may expand to.
FILES = 20_000
KUSTOMIZATIONS = 1_000  # Folders that one overlay builds on.
