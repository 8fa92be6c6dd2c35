"""Values that cannot be compressed, and that show by themselves whether they are intact."""

import hashlib
import secrets

SEED_BYTES = 16
_BLOCK = 2**16


def fresh_payload(size: int) -> bytes:
    return _grown(secrets.token_bytes(SEED_BYTES), size)


def is_intact_payload(value: bytes) -> bool:
    return len(value) > SEED_BYTES and value == _grown(value[:SEED_BYTES], len(value))


def describe_difference(sent: bytes, received: bytes) -> str:
    """For two values that differ."""
    if len(sent) != len(received):
        return f"{len(received):,} bytes came back for {len(sent):,}"
    blocks = [at for at in range(0, len(sent), _BLOCK) if sent[at : at + _BLOCK] != received[at : at + _BLOCK]]
    bits = sum(
        (int.from_bytes(sent[at : at + _BLOCK]) ^ int.from_bytes(received[at : at + _BLOCK])).bit_count()
        for at in blocks
    )
    first = next(at for at in range(blocks[0], len(sent)) if sent[at] != received[at])
    return f"{bits:,} of {8 * len(sent):,} bits changed, the first in byte {first:,}"


def _grown(seed: bytes, size: int) -> bytes:
    return seed + hashlib.shake_128(seed).digest(size - SEED_BYTES)
