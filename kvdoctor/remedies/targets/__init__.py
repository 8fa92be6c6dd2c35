"""The things that remedies change, and one step from a state to another. Clients are imported on first use."""

from msgspec import Struct

from kvdoctor.remedies.targets.files import File


class Step(Struct, frozen=True, forbid_unknown_fields=True):
    target: File
    before: str
    after: str
