"""`kvdoctor check` on whole repositories: its cost, the share of engine launches that it finds, and its alarms.

    python -m benchmarks.repositories FOLDER

FOLDER holds checked-out repositories. Launches are counted by searching their text, apart from kvdoctor's readers.
Whether an alarm is true takes a reader, so each is printed.
"""

import json
import re
import subprocess
import sys
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from benchmarks.harness import Scoreboard, installed_kvdoctor, run
from kvdoctor.inputs.files import FileSource
from kvdoctor.model import Role
from kvdoctor.model.options import Assumptions

_COMMAND = re.compile(
    r"^[^#`|\n]*?\b(?:vllm serve|sglang serve"
    r"|-m (?:sglang\.launch_server|dynamo\.(?:vllm|sglang)|vllm\.entrypoints\.\S*api_server))(?: |$)"
    r"|^ *(?:-|command:.*) [\"'\[]*(?:vllm\.entrypoints\.openai\.api_server|sglang\.launch_server|vllm\W+serve)\W*$"
    r"|^ *(?:vllm|sglang)_config:|^ *servingEngineSpec:|^ *kind: VLLMRuntime"
)
_MESSAGE = re.compile(r"\s*(?:echo|printf|pkill|pgrep|grep|log\w*) |.*(?:description|name|note|label): ")
_SUFFIXES = (".sh", ".slurm", ".sbatch", ".yaml", ".yml", ".md", ".rst", ".tpl")
_NEAR_LINES = 40


def launches(root: Path) -> Iterator[tuple[str, int]]:
    """Each line that starts an engine or opens its settings, outside tests."""
    for path in sorted(root.rglob("*")):
        is_test = {".git", "testdata", "fixtures"}.intersection(path.parts) or path.stem.endswith("_test")
        if path.suffix in _SUFFIXES and path.is_file() and not is_test:
            for number, line in enumerate(path.read_text(errors="replace").split("\n"), 1):
                if len(line) < 2000 and _COMMAND.search(line) and not _MESSAGE.match(line):
                    yield str(path), number


def missed(root: Path, expected: list[tuple[str, int]]) -> list[tuple[str, int]]:
    """A command must be found on its own line, and settings by an engine that stands just below them."""
    places = defaultdict(set)
    for engine in FileSource((str(root),), Assumptions()).collect().components:
        if engine.role is Role.ENGINE:
            for origin in (engine.origin, *(flag.origin for flag in engine.flags)):
                places[origin.source].add(origin.line or 0)

    def is_found(source: str, line: int) -> bool:
        text = Path(source).read_text(errors="replace").split("\n")[line - 1].rstrip()
        below = _NEAR_LINES if text.endswith((":", "VLLMRuntime")) else 3
        return any(line - 1 <= each <= line + below for each in places[source])

    return [each for each in expected if not is_found(*each)]


def main() -> int:
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    board = Scoreboard()
    for root in sorted(each for each in Path(sys.argv[1]).resolve().iterdir() if each.is_dir()):
        commit = subprocess.run(["git", "-C", root, "rev-parse", "--short", "HEAD"], capture_output=True, text=True)
        print(f"{root.name} {commit.stdout.strip()}")
        cost = run([installed_kvdoctor(), "check", "--format", "json", root])
        board.show("CPU time", cost.cpu_seconds, "s", most=10)
        board.show("peak memory", cost.peak_mib, "MiB", most=200)
        expected = list(launches(root))
        lost = missed(root, expected)
        board.show(f"share found of {len(expected)} launches", 1 - len(lost) / max(1, len(expected)), least=0.9)
        for source, line in lost:
            print(f"    not found: {Path(source).relative_to(root)}:{line}")
        for finding in json.loads(cost.output)["findings"]:
            if finding["severity"] != "info":
                print(f"    {finding['severity']}: {finding['check']} in {finding['subject']}".replace(f"{root}/", ""))
    return board.exit_status


if __name__ == "__main__":
    sys.exit(main())
