"""The GPU probe's pipelined copies against one plain pinned copy in the same run. It needs a GPU and torch."""

import sys

from benchmarks.harness import Scoreboard
from kvdoctor.errors import KvdoctorError
from kvdoctor.model.options import Access, HostRoots
from kvdoctor.probes import probe_gpu

TARGET = 0.95


def main() -> int:
    try:
        result = probe_gpu(Access(), HostRoots())
    except KvdoctorError as error:
        print(f"GPU copies: not measured: {error}")
        return 0
    board = Scoreboard()
    for leg in result.legs:
        print(f"{leg.name} ({leg.verdict}): " + "; ".join(filter(None, (leg.figures, leg.detail))))
        if leg.bytes_per_second and leg.plain_copy_bytes_per_second:
            board.show("share of the plain copy", leg.bytes_per_second / leg.plain_copy_bytes_per_second, least=TARGET)
    return board.exit_status


if __name__ == "__main__":
    sys.exit(main())
