"""The GPU probe's pipelined copies against one plain pinned copy in the same run. It needs a GPU and torch."""

from kvdoctor.errors import KvdoctorError
from kvdoctor.options import Options
from kvdoctor.probes import probe_gpu

TARGET = 0.95


def main() -> None:
    try:
        result = probe_gpu(Options())
    except KvdoctorError as error:
        print(f"GPU copies: not measured: {error}")
        return
    for leg in result.legs:
        line = f"{leg.name} ({leg.verdict}): " + "; ".join(filter(None, (leg.figures, leg.detail)))
        if leg.bytes_per_second and leg.plain_copy_bytes_per_second:
            met = leg.bytes_per_second >= TARGET * leg.plain_copy_bytes_per_second
            line += f"; target {TARGET:.0%} {'met' if met else 'MISSED'}"
        print(line)


if __name__ == "__main__":
    main()
