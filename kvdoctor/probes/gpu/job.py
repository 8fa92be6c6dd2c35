"""What the child process is asked to do."""

from msgspec import Struct

from kvdoctor.model.units import MIB

LAYOUTS = ("bf16", "fp8")
BLOCK_SHAPE = (32, 2, 16, 8, 128)
"""One block of an 8B Llama's cache: layers, key and value, tokens, KV heads, head size."""
LARGEST_BLOCK_BYTES = 2 * MIB
BLOCKS_PER_CHUNK = 16

ALLOCATOR_VARIABLES = ("PYTORCH_CUDA_ALLOC_CONF", "PYTORCH_ALLOC_CONF")

# How the names of the legs end.
START = "start"
THROUGH_STORE = "through the store"
SHARING = {"cuda": "CUDA IPC", "cpu": "shared memory"}
COPY_TO_HOST = "device to host"


class Job(Struct, frozen=True, kw_only=True):
    device: str
    """`cuda` or `cpu`. The child sees one GPU only."""
    label: str
    """What its legs' names start with."""
    subject: str
    size: int
    layouts: tuple[str, ...]
    store: str = ""
    allow_data_loss: bool = False
    timeout: float = 5.0
    ca_file: str = ""
    why_no_sharing: str = ""
    """Set when no second process may be started."""
