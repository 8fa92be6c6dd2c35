"""What LMCache's MP server records of each lookup, and how full it keeps its cache."""

from typing import Any

MP_FILL = (0.64, 0.8)
"""By default, the oldest fifth of the keys goes whenever the cache is 80% full."""


def lookup(record: dict[str, Any]) -> dict[str, Any] | None:
    """A line of --lookup-hash-log-dir, as fields of a request."""
    if "chunk_hashes" not in record:
        return None
    hashes, size = list(record["chunk_hashes"]), int(record["chunk_size"])
    return {
        "id": str(record.get("request_id") or ""),
        "model": str(record.get("model_name") or ""),
        "block_ids": hashes,
        "block_size": size,
        "prompt_tokens": int(record.get("seq_len") or len(hashes) * size),
    }


def traced_lookup(attributes: dict[str, Any]) -> dict[str, Any] | None:
    """A span of --enable-token-trace, as fields of a request. Its session is the request."""
    if "lmcache.input_ids" not in attributes:
        return None
    return {
        "id": str(attributes.get("session_id") or ""),
        "model": str(attributes.get("lmcache.model") or ""),
        "token_ids": attributes["lmcache.input_ids"],
    }
