"""Cache salts. Whoever knows one can probe that tenant's cache, so only a plain name is shown as it is."""

import re

from kvdoctor.model import UNKNOWN

DIGEST_PREFIX = "sha256-"

_LONGEST_NAME = 24
_WORD = r"(?:(?:[A-Z]?[a-z]{1,12}|[A-Z])\d{0,2}|\d{1,4})"
_NAME = re.compile(rf"{_WORD}(?:[-_./: ]{_WORD})*")
_UNPRONOUNCEABLE = re.compile(r"[b-df-hj-np-tv-xz]{5}", re.IGNORECASE)
_DIGEST = re.compile(rf"{DIGEST_PREFIX}[0-9a-f]{{12}}")


def is_digest(salt: str) -> bool:
    return bool(_DIGEST.fullmatch(salt))


def shown_salt(salt: str) -> str:
    """`tenant-a` as it is, and any other salt as a digest that is the same in every run."""
    is_name = len(salt) <= _LONGEST_NAME and _NAME.fullmatch(salt) and not _UNPRONOUNCEABLE.search(salt)
    if is_name or salt in ("", "_default", "SALT", UNKNOWN) or is_digest(salt):
        return salt
    import hashlib

    return DIGEST_PREFIX + hashlib.sha256(salt.encode(errors="surrogatepass")).hexdigest()[:12]
