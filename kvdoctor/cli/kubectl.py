"""`kubectl kvdoctor`: the same commands, with `check` and `--kube` understood."""

import os
import sys

from kvdoctor import cli

_OWN_OPTIONS = ("-h", "--help", "--version", "--config")


def main() -> None:
    arguments = sys.argv[1:]
    if not arguments or (arguments[0] not in cli.COMMANDS and arguments[0].partition("=")[0] not in _OWN_OPTIONS):
        arguments = ["check", *arguments]
    os.environ.setdefault("KVDOCTOR_KUBE", "true")
    cli.main(arguments, prog_name="kubectl kvdoctor")
