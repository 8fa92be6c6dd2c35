"""The things that remedies change, and one step from a state to another. Clients are imported on first use."""

from msgspec import Struct

from kvdoctor.remedies.targets.files import File
from kvdoctor.remedies.targets.servers import Quota, RedisParameter
from kvdoctor.remedies.targets.workloads import PodTemplate, Restart

AnyTarget = File | RedisParameter | Quota | PodTemplate | Restart


class Step(Struct, frozen=True, forbid_unknown_fields=True):
    target: AnyTarget
    before: str
    after: str
