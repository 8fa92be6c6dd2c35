"""What a setting's name and the look of its value say about whether the value may be shown."""

import re
from functools import lru_cache

from kvdoctor.model import UNKNOWN

MASK = "[redacted]"


def _set_of(words: str) -> frozenset[str]:
    return frozenset(words.split())


_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_SECRET_PART = re.compile(
    r"passw(?:or)?d|passphrase|secret|credential|apikey|requirepass|(?:master|primary)auth|token$"
)
_SECRET_WORDS = _set_of("pass pw pwd psk creds auth authorization bearer cookie sig signature dsn webhook pat sas jwt")
_KINDS_OF_KEY = _set_of(
    "api access secret private account auth license master encryption signing client subscription admin app ssh "
    "watermark"
)
_KINDS_OF_MODEL_TOKEN = _set_of("per first next last new eos bos pad unk sep mask stop special start end")
_QUANTITIES = _set_of(
    "size len length count num ids usage ratio rate limit budget timeout ttl interval seconds ms port enabled "
    "required error exception ref"
)
# The last word of a name whose value is a choice or a place. An identifier may look random; the others may not.
_IDENTIFIERS = _set_of("model models name names path paths dir folder file home tag host hostname devices disk")
_CHOICES = _set_of(
    "backend backends policy mode dtype format algo algorithm level type method strategy serde role connector "
    "channel device parser layout logic discovery selector namespace metric source status version impl protocol "
    "publisher topic filter transport precision quantization scheme provider plugins capabilities conf config "
    "adapter bind url urls uri endpoint endpoints address addr server nodes ip ifname hca tls id uds certfile "
    "keyfile str sharding runner task template cls class architectures replicaof slaveof pythonpath tmpdir "
    "pythonhashseed"
)
_PRODUCT_VARIABLE = re.compile(
    r"LM_?CACHE|(?:SM_)?VLLM|SGLANG|PYTORCH|PROMETHEUS|CUDA|NVIDIA|HIP|ROCR|NCCL|UCX|NIXL|AIBRIX|DYN|MOONCAKE|TMPDIR"
)
_NUMBER = rf"(?:[-+]?\d{{1,13}}(?:\.\d+)*(?:e[-+]?\d+)?(?: ?(?:[kmgtp]i?b?|b|ms|[smhd%]))?|{UNKNOWN})"
_PLAIN = re.compile(
    rf"[\[(]?(?:{_NUMBER}(?:[,:| -]+{_NUMBER})*)?[\])]?|\w{{1,5}}|\{{\.*\}}|infinity|\$\{{?\w+\}}?", re.IGNORECASE
)
_PLACE = re.compile(r"(?:file://|[.~]{0,2})/[\w./-]*|(?:[a-z+]+://)?[\w.-]+:\d+/?|[a-z+]+://[\w.-]+/?")
_RUN = re.compile(r"[A-Za-z0-9]{6,}")
_WORDLIKE = re.compile(
    r"[A-Z\d]{6,7}|\d*+(?:[A-Z]++|[a-z]*+(?:[A-Z]{1,4}+[a-z]{2,}+)*+[A-Z]{0,4}+)\d{0,4}+[A-Za-z]?"
    r"|[A-Z]\w{0,23}Connector(?:V\d)?(?:[A-Z][a-z]+\d?)?"
)
_NO_VALUE = frozenset({"", "none", "null", "true", "false", "[]", "{}", MASK, UNKNOWN})


@lru_cache(maxsize=4096)
def words_of(name: str) -> tuple[str, ...]:
    return tuple(word.lower() for word in _WORD.findall(name))


@lru_cache(maxsize=4096)
def is_secret_name(name: str) -> bool:
    """`HF_TOKEN_PROD` and `apiKeys` are. `max_tokens`, `api_key_file` and `sessionKey` are not."""
    words = words_of(name)
    if not words or words[-1] in _QUANTITIES:
        return False
    if words[-1] in _IDENTIFIERS or words[-1] in _CHOICES:
        return "webhook" in words or words[-3:] == ("access", "key", "id")
    for before, word in zip(("", *words), words, strict=False):
        if word in ("key", "keys"):
            if before in _KINDS_OF_KEY or (before and name.isupper()):
                return True
        elif word == "token":
            if before not in _KINDS_OF_MODEL_TOKEN and (word == words[-1] or name.isupper()):
                return True
        elif word == "pass":
            if before != "forward" and word == words[-1]:
                return True
        elif word in _SECRET_WORDS or _SECRET_PART.search(word) or (before, word) == ("connection", "string"):
            return True
    return False


def is_empty(value: str) -> bool:
    """Whether even a secret's name hides nothing here."""
    return value.lower() in _NO_VALUE


def is_plain(value: str) -> bool:
    """Numbers, sizes, booleans, words too short to be a secret, and a reference to a variable."""
    return bool(_PLAIN.fullmatch(value))


def is_opaque(word: str) -> bool:
    return not _WORDLIKE.fullmatch(word)


def has_opaque_word(text: str) -> bool:
    return any(map(is_opaque, _RUN.findall(text)))


def without_opaque_words(text: str) -> str:
    return _RUN.sub(lambda run: MASK if is_opaque(run[0]) else run[0], text)


def is_harmless(name: str, value: str) -> bool:
    """Whether a value under a name that is not a secret's may be shown."""
    if is_plain(value) or is_empty(value):
        return True
    words = words_of(name) or ("",)
    if is_secret_name("_".join(words[:-1])) and words[-1] not in ("file", "path", "dir", "name", "mode", "type"):
        return False
    of_a_product = not name.isupper() or _PRODUCT_VARIABLE.match(name)
    if of_a_product and (words[-1] in _IDENTIFIERS or words[-2:] in (("instance", "id"), ("engine", "id"))):
        return True
    if not of_a_product and "://" in value:
        return bool(_PLACE.fullmatch(value)) and not has_opaque_word(value)
    says_what_it_is = words[-1] in _IDENTIFIERS or words[-1] in _CHOICES or words == ("session", "key")
    return (says_what_it_is or bool(_PLACE.fullmatch(value))) and not has_opaque_word(value)
