"""The stores that a probe can write to."""

from kvdoctor.errors import KvdoctorError
from kvdoctor.live.urls import checked_address
from kvdoctor.model.options import Access
from kvdoctor.probes.stores.slot import Slot
from kvdoctor.products.addresses import REDIS_SCHEMES, parse_address


def open_slot(target: str, access: Access, purpose: str = "store") -> Slot:
    """It does not connect yet. `purpose` keeps probes apart on a server where they cannot have keys of their own."""
    scheme = parse_address(target).scheme if "://" in target else "file"
    if scheme in REDIS_SCHEMES:
        from kvdoctor.probes.stores.redis_slot import RedisSlot

        return RedisSlot(target, checked_address(target), access)
    if scheme == "lm":
        from kvdoctor.probes.stores.legacy_slot import LegacySlot

        return LegacySlot(checked_address(target), access.timeout, purpose)
    if scheme in ("file", "fs"):
        from kvdoctor.probes.stores.file_slot import FileSlot

        return FileSlot(target.rpartition("://")[2])
    raise KvdoctorError(f"{target}: a store is a redis://, rediss://, valkey:// or lm:// address, or a directory")
