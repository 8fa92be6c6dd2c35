"""The README and the pages of docs/, and a shell in which to run the commands that they show."""

import os
import pty
import re
import select
import shlex
import shutil
import subprocess
import sysconfig
import time
from dataclasses import dataclass
from pathlib import Path

import click

from kvdoctor import demo
from kvdoctor.cli import COMMANDS, main

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
FENCE = re.compile(r"^```(\w*)\n(.*?)^```$", re.DOTALL | re.MULTILINE)
DEADLINE_SECONDS = 300
_KVDOCTOR = re.compile(r"(?:^|\| +)(kubectl )?kvdoctor (.*?)(?: [<>|] .*)?$")


def blocks(page, language):
    return [text for name, text in FENCE.findall(page.read_text(encoding="utf-8")) if name == language]


def shell_lines(block):
    """One string for each command, without its comment."""
    joined = re.sub(r"\\\n|(?<=\|)\n", " ", block)
    return [line for each in joined.splitlines() if (line := re.sub(r"(^|\s)#.*", "", each).strip())]


@dataclass(frozen=True)
class Example:
    """A line of the manual that runs kvdoctor."""

    line: str

    @property
    def arguments(self):
        as_plug_in, rest = _KVDOCTOR.search(self.line).groups()
        words = shlex.split(rest)
        if as_plug_in:
            return [*([] if words[0] in COMMANDS else ["check"]), *words, "--kube"]
        return words

    def parse(self):
        """The command's name and the values of its options. Raises as the command line would."""
        command, names, words = main, [], self.arguments
        while isinstance(command, click.Group) and not words[0].startswith("-"):
            names.append(words.pop(0))
            command = command.get_command(click.Context(command), names[-1])
            assert command, f"there is no command {names}"
        return " ".join(names), command.make_context("kvdoctor", words).params

    @property
    def needs_only_files(self):
        name, *rest = self.arguments
        if name in ("serve", "probe") or "curl " in self.line or "://" in self.line:
            return False
        if {"--kube", "-n", "-A", "--host", "--agent"} & set(rest):
            return False
        return name in ("demo", "explain") or bool(rest)

    @property
    def opens_screen(self):
        return bool({"tui", "--tui"} & set(self.arguments))


def examples_in(block):
    return [Example(line) for line in shell_lines(block) if _KVDOCTOR.search(line)]


def example_blocks():
    """The examples of each shell block, by page and number. One may rely on those before it in its block."""
    numbered = ((page, number, block) for page in PAGES for number, block in enumerate(blocks(page, "sh"), 1))
    return {f"{page.stem}-{number}": found for page, number, block in numbered if (found := examples_in(block))}


class Shell:
    """bash, in a folder that holds the files which the manual names."""

    def __init__(self, folder):
        self.folder = folder
        path = sysconfig.get_path("scripts") + os.pathsep + os.environ["PATH"]
        self.env = os.environ | {"PATH": path, "COLUMNS": "100", "XDG_STATE_HOME": str(folder / "state")}
        signatures = ROOT / "docs/signatures.md"
        (folder / "site.toml").write_text(blocks(signatures, "toml")[0])
        (folder / "engine.log").write_text(blocks(signatures, "text")[0])
        (folder / "deploy").mkdir()
        shutil.copy(demo.FOLDER / "controller/deployment.yaml", folder / "deploy")
        shutil.copy(demo.FOLDER / "controller/vllm.log", folder)
        shutil.copytree(demo.FOLDER / "operator", folder / "incident")
        for name in ("tests", "exporters"):
            (folder / name).symlink_to(ROOT / name)

    def run(self, line, **options):
        return subprocess.run(
            ["bash", "-o", "pipefail", "-c", line],
            cwd=self.folder,
            env=self.env,
            capture_output=True,
            encoding="utf-8",
            timeout=DEADLINE_SECONDS,
            **({"stdin": subprocess.DEVNULL} | options),
        )

    def follow(self, example):
        """Run it as its reader would, who says yes when asked and leaves the screen once it shows a verdict."""
        if example.opens_screen:
            status, output = self._at_terminal(example.line, rb"CRITICAL|WARNING|OK", b"q")
        elif {"--apply", "--undo"} & set(example.arguments):
            status, output = self._at_terminal(example.line, rb"\[y/N\]", b"y\n")
        elif example.arguments[0] == "mcp":
            status, output = self._as_mcp_client(example.line)
        else:
            finished = self.run(example.line)
            status, output = finished.returncode, finished.stdout + finished.stderr
        assert output and "Traceback" not in output and " raised " not in output, f"{example.line}\n{output}"
        return status, output

    def _as_mcp_client(self, line):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        with subprocess.Popen(["bash", "-c", line], cwd=self.folder, env=self.env, **pipes) as server:
            print('{"jsonrpc": "2.0", "id": 1, "method": "ping"}', file=server.stdin, flush=True)
            answer = server.stdout.readline()
        return server.returncode, answer

    def _at_terminal(self, line, prompt, keys):
        keyboard, terminal = pty.openpty()
        streams = {"stdin": terminal, "stdout": terminal, "stderr": terminal}
        process = subprocess.Popen(["bash", "-c", f"exec {line}"], cwd=self.folder, env=self.env, **streams)
        seen, deadline = b"", time.monotonic() + DEADLINE_SECONDS
        try:
            while True:
                assert time.monotonic() < deadline, f"{line}\n{seen[-2000:]}"
                ended = process.poll() is not None
                if select.select([keyboard], [], [], 0.1)[0]:
                    seen += os.read(keyboard, 1 << 16)
                elif ended:
                    return process.returncode, seen.decode(errors="replace")
                if keys and re.search(prompt, seen):
                    os.write(keyboard, keys)
                    keys = b""
        finally:
            process.kill()
            process.wait()
            os.close(keyboard)
            os.close(terminal)
