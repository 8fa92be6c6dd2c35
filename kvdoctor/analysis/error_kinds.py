"""What a kind of error means, whichever release or library words it."""

import re
from collections.abc import Sequence

from msgspec import Struct


class Kind(Struct, frozen=True):
    pattern: str
    meaning: str
    fix: str = ""
    """Without one, the advice is to switch off the feature that raised it."""
    raised_in: str = ""
    """A pattern for one of the two innermost modules of the traceback."""


_HOST_POOLS = r"pool_host|memory_management|memory_allocator|kv_offload|cpu_offload|offloading"

# The first that matches counts.
_KINDS = (
    Kind(
        r"CUDA error: (?:invalid argument|OS call failed)|cudaHost(?:Alloc|Register)|cudaMallocHost|hipHostMalloc",
        "The driver most likely refused to pin the host memory pool. The GPU is not at fault.",
        "Make the host pool smaller: each rank pins its own, and some platforms cap one pinned block.",
        raised_in=rf"(?:{_HOST_POOLS})\w*$",
    ),
    Kind(
        r"passed to bytes\.__format__|'bytes' object cannot be interpreted as an integer|format code 'x' .*'bytes'",
        "The hash algorithm gives bytes where this release expects an integer key.",
        "Upgrade LMCache, or set pre_caching_hash_algorithm to builtin with one PYTHONHASHSEED on every engine.",
    ),
    Kind(
        r"in AlignedAllocator|[Ww]orkspace (?:buffer|size).{0,40}(?:too small|insufficient|overflow|not enough)",
        "FlashInfer's fixed workspace is too small for this batch; the KV cache is not the limit.",
        "Raise the workspace size, prefill fewer tokens at once, or choose another attention backend.",
    ),
    Kind(
        r"(?i)unsupported backend|backend '\w+' not found|(?:load|find) plug-?in"
        r"|plug-?in.{0,30}not (?:found|available)",
        "A transfer or storage plug-in cannot be loaded: it is not in this build, or its libraries are not found.",
        "Check the backend's name, NIXL_PLUGIN_DIR and LD_LIBRARY_PATH; `ldd` on the plug-in shows what it lacks.",
    ),
    Kind(
        r"(?i)NotSupportedTransport|transport \w+ (?:is )?not (?:installed|supported)|no (?:usable|active) transports?",
        "The two ends have no transport in common, as when one uses RDMA and the other TCP.",
        "Give every client and store the same protocol, and check that the RDMA devices are visible to each.",
    ),
    Kind(
        r"(?i)retry counter exceeded|work request flushed|remote access error|local protection error",
        "RDMA transfers fail between the two NICs: they cannot reach each other, or the peer's memory is gone.",
        "See whether the peer restarted. Otherwise test that pair with ib_write_bw, and check the GID index.",
    ),
    Kind(
        r"(?i)(?:resolve|get (?:the )?IP address of|parse|invalid).{0,40}(?:[0-9a-f]{1,4}:){4}",
        "An IPv6 address is used where only a host name or an IPv4 address is understood.",
        "Have the process advertise an IPv4 address, or put the IPv6 address in brackets.",
    ),
    Kind(
        r"Connection refused|ECONNREFUSED|Connect call failed",
        "Nothing listens at the address that it called.",
        "Check that the server there runs, on that port, and is not bound to loopback only.",
    ),
    Kind(
        r"No address associated with hostname|Address family for hostname not supported",
        "A host name has no address in the family that was asked for, as when an IPv4-only call meets an IPv6 name.",
        "Give an address instead of the name, or a name that has an IPv4 record.",
    ),
    Kind(
        r"Invalid argument: .*madvise\(",
        "The kernel does not know that advice to madvise. MADV_POPULATE_WRITE, which fills a pool, needs Linux 5.14.",
        "Run it on a host with a newer kernel, or upgrade to a release that does without the call.",
    ),
    Kind(
        r"(?i)(?:write|read|file|disk).{0,80}(?:Invalid argument|EINVAL)",
        "On a cache's file this usually means direct I/O (O_DIRECT) with a buffer or size that is not aligned.",
        "Turn direct I/O off for that tier, or put it on a local file system.",
    ),
    Kind(
        r"Name or service not known|Temporary failure in name resolution|nodename nor servname|NameResolutionError",
        "A host name does not resolve.",
        "Check the name's spelling and namespace, and that its Service or DNS record exists.",
    ),
    Kind(
        r"No route to host|Network is unreachable",
        "The peer's address cannot be reached from this network.",
        "Check that the peer advertises an address that this host can route to, and the firewall between them.",
    ),
    Kind(
        r"Address family not supported",
        "An IPv6 address is used where only IPv4 is available, or the other way round.",
        "Give the bind and peer addresses in the family that this host has.",
    ),
    Kind(
        r"Broken pipe|Connection reset by peer|Connection closed by|Server disconnected",
        "The other end closed the connection, so the first fault is in that process.",
        "Read the peer's log at that time, and look for a restart, an idle time-out or a limit on its connections.",
    ),
    Kind(
        r"CERTIFICATE_VERIFY_FAILED|WRONG_VERSION_NUMBER",
        "TLS failed: the certificate is not trusted, or only one side speaks TLS.",
        "Match the URL's scheme to the server, and give the client the server's CA.",
    ),
    Kind(
        r"Read-only file system",
        "It writes to a read-only file system.",
        "Mount a writable volume at that path, or point the setting at one.",
    ),
    Kind(
        r"Permission denied|Operation not permitted",
        "The process's user or its container lacks a permission.",
        "For a path, fix its owner or the pod's fsGroup. For memory locking or NUMA, add IPC_LOCK or SYS_NICE.",
    ),
    Kind(
        r"File name too long",
        "A cache key, with the model's name in it, makes a file name longer than the 255 bytes allowed.",
        "Serve the model from a shorter path, or under a shorter name.",
    ),
    Kind(
        r"Invalid cross-device link",
        "A file is renamed from one file system to another.",
        "Keep the temporary directory and the cache directory on one volume.",
    ),
    Kind(
        r"Stale file handle",
        "Another client of the network file system removed or replaced the file.",
        "Give each process a directory of its own, or use a store that is meant to be shared.",
    ),
    Kind(
        r"Disk quota exceeded",
        "The user's or project's quota on the volume is used up, whatever df shows.",
        "Raise the quota, or bound the tier below it.",
    ),
    Kind(
        r"No such file or directory",
        "A path does not exist in this container, or another process removed it.",
        "Create or mount it, and do not let two processes evict from one directory.",
    ),
    Kind(
        r"(?i)create.(?:QP|queue pair).{0,40}Cannot allocate memory",
        "The RDMA driver refuses more queue pairs. Each pair of a local and a remote NIC takes some of its own.",
        "Use fewer NICs, or pair them (MC_ENABLE_DEST_DEVICE_AFFINITY=1 for Mooncake), and check `ulimit -l`.",
    ),
    Kind(
        r"Cannot allocate memory",
        "The kernel refused to map or lock memory.",
        "Check the memory limit, `ulimit -l`, vm.max_map_count and the free huge pages against the cache's size.",
    ),
    Kind(
        r"can't start new thread|Resource temporarily unavailable.*thread|thread.*Resource temporarily unavailable",
        "The limit on processes and threads is reached.",
        "Raise the container's pids limit or `ulimit -u`.",
    ),
    Kind(
        r"Operation not supported|Function not implemented",
        "The file system or the sandbox lacks a call that it needs.",
        "Put that path on a local file system, or turn off direct I/O for it.",
    ),
    Kind(
        r"(?i)(?:differ|mismatch|inconsistent|disagree).{0,60}\branks\b|\branks\b.{0,40}(?:differ|disagree)",
        "The ranks hold different data: each stores and evicts on its own, so they drift apart once the cache is full.",
        "Upgrade the cache's package, give every rank the same settings, and enlarge the tier so that it evicts less.",
    ),
    Kind(
        r"(?i)\b(?:fp8|float8|fp4|e4m3|e5m2)\w*.{0,60}not supported.{0,30}(?:arch|capability|GPU|device)",
        "This GPU is too old for that data type: kernels for fp8 e4m3 need compute capability 8.9.",
    ),
    Kind(
        r"(?i)can't serialize|not (?:JSON )?serializable|(?:cannot|can't) pickle|unsupported ScalarType|out of range"
        r" for .*(?:int64|uint)|int too (?:big|large)",
        "A value has a type or a size that this code cannot encode.",
    ),
    Kind(
        r"(?i)DecodeError|msgspec\.ValidationError|UnpicklingError|(?:failed to|cannot) (?:decode|deserialize|unpack)",
        "It cannot decode what it was sent: the sender is another release, or speaks another protocol.",
        "Run the same release at both ends, and check that the address leads to the right port.",
    ),
    Kind(
        r"(?i)(?:segment|peer|remote agent|session|engine.id).{0,40}(?:not found|not alive|unknown)"
        r"|(?:open|get|retrieve) segment",
        "A peer's memory is not in the transfer engine's metadata: the peer restarted, or never registered it.",
        "Read that peer's log from its start, and run the same transfer-engine release at both ends.",
    ),
    Kind(
        r"[Ss]izes? (?:of tensors? .*)?must match|must match the (?:existing )?size|shape .* is invalid|shape mismatch",
        "A tensor does not have the KV layout that this code expects of the model or the attention backend.",
    ),
    Kind(
        r"missing \d+ required .*argument|unexpected keyword argument|takes .* positional arguments? but"
        r"|Can't instantiate abstract class|(?:too many|not enough) values to unpack",
        "The caller and the code that it calls disagree on their interface, which is a fault of these releases.",
        "Install releases of the engine and its plug-ins that were made for each other, or go back a release.",
    ),
    Kind(
        r"^NotImplementedError|\b(?:not (?:yet )?supported|[Uu]nsupported|does not support)\b",
        "This release does not support that combination of model and settings.",
    ),
    Kind(
        r"(?i)\btimed out\b|TimeoutError|\btime-?out (?:after|while|waiting|exceeded|reached)",
        "What it waited for did not answer in time.",
        "Read the log of the peer or the worker at that time. Raise the time-out only if that was merely slow.",
    ),
)


def kind_of(message: str, modules: Sequence[str]) -> Kind | None:
    for kind in _KINDS:
        in_place = not kind.raised_in or any(re.search(kind.raised_in, module) for module in modules[-2:])
        if in_place and re.search(kind.pattern, message):
            return kind
    return None
