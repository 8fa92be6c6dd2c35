"""Makefiles: each target's recipe is read as a script."""

import re

from msgspec.structs import replace

from kvdoctor.inputs.intake import Document, Folder, Intake
from kvdoctor.inputs.launch.scripts import launch_script
from kvdoctor.inputs.scripts.shell_scripts import may_start
from kvdoctor.model import UNKNOWN, Component, Setting
from kvdoctor.syntax.flags import Argument
from kvdoctor.syntax.variables import check_expansion, logical_lines

_RULE = re.compile(r"([\w./%$(){}-][\w ./%$(){}-]*+)::?(?!=)(.*)", re.DOTALL)
_ASSIGNMENT = re.compile(r" *(export +)?(?:override +)?([\w.-]++)\s*(:{0,2}|[?+!])=\s*(.*)", re.DOTALL)
_REFERENCE = re.compile(r"\$(?:\(((?:[^()]|\([^()]*+\))*+)\)|\{([^{}]*+)\}|(.))")
_DEEPEST_REFERENCE = 20


def read(document: Document, intake: Intake) -> bool:
    if document.source in intake.in_repository and not may_start(document, intake):
        return False
    makefile = _Makefile(document, intake.assumptions.variables)
    folder = Folder(document, intake)
    components: list[Component] = []
    for target, recipe in makefile.recipes.items():
        name = f"{document.source}:{target}"
        template = replace(document.launch_template(), name=name, workload=name, network=name, env=makefile.exported())
        template.env_complete = makefile.complete
        components += launch_script(template, makefile.script(recipe), folder, (), name_by_program=True)
    intake.offer(document, components)
    return bool(components)


class _Makefile:
    def __init__(self, document: Document, assumed: dict[str, str]) -> None:
        self.recipes: dict[str, list[Argument]] = {}
        self.complete = True
        self._assumed = assumed
        self._variables: dict[str, Argument] = {}
        self._expanded: dict[str, str] = {}
        self._exported: set[str] = set()
        self._exports_all = False
        self._one_shell = ".ONESHELL" in document.text
        self._conditionals = 0
        target = ""
        for line in logical_lines(document.file):
            indented = line.text.startswith(("\t", "  ")) and not self._conditionals
            if target and (indented or line.text.startswith("\t")):
                self.recipes.setdefault(target, []).append(line)
            else:
                target = self._declare(line, target)

    def exported(self) -> list[Setting]:
        return [
            Setting(name, self._value(name, 0), value.origin)
            for name, value in self._variables.items()
            if self._exports_all or name in self._exported
        ]

    def script(self, recipe: list[Argument]) -> Argument:
        """Each line has a shell of its own, so an `export` on one does not reach the next."""
        opening, closing = ("", "") if self._one_shell else ("( :; ", "); ")
        text, line = "", recipe[0].origin.line or 1
        for command in recipe:
            text += "\n" * ((command.origin.line or 1) - line) + (closing if text else "")
            text += opening + self._expand(command.text.lstrip().lstrip("@+-"), 0)
            line = (command.origin.line or 1) + command.text.count("\n")
        return Argument(f"{text}\n{closing}", recipe[0].origin)

    def _declare(self, line: Argument, target: str) -> str:
        """Returns the target whose recipe follows."""
        first, *rest = line.text.split()
        if assignment := _ASSIGNMENT.fullmatch(line.text):
            self._assign(assignment, line)
            return ""
        if first in ("ifeq", "ifneq", "ifdef", "ifndef", "endif"):
            self._conditionals = max(0, self._conditionals + (-1 if first == "endif" else 1))
        elif first in ("export", ".EXPORT_ALL_VARIABLES:"):
            self._exported.update(rest)
            self._exports_all |= not rest
        elif first.endswith("include"):
            self.complete = False
        elif rule := _RULE.fullmatch(line.text):
            self.complete &= "export " not in rule[2]
            return rule[1].strip()
        return target

    def _assign(self, assignment: re.Match[str], line: Argument) -> None:
        exported, name, operator, text = assignment.groups()
        text = " ".join(part.strip() for part in text.split("\\\n")).partition("#")[0].strip()
        earlier = self._variables.get(name)
        if exported:
            self._exported.add(name)
        if operator == "?" and earlier:
            return
        if operator == "!" or self._conditionals:
            text = UNKNOWN
        elif operator.startswith(":"):
            text = self._expand(text, 0).replace("$", "$$")
        if operator == "+" and earlier:
            text = f"{earlier.text} {text}"
        self._variables[name] = Argument(text, line.origin)
        self._expanded.clear()

    def _value(self, name: str, depth: int) -> str:
        if name in self._assumed:
            return self._assumed[name]
        if name not in self._variables or depth > _DEEPEST_REFERENCE:
            return UNKNOWN
        if name not in self._expanded:
            self._expanded[name] = self._expand(self._variables[name].text, depth + 1)
        return self._expanded[name]

    def _expand(self, text: str, depth: int) -> str:
        length = 0

        def expansion(match: re.Match[str]) -> str:
            nonlocal length
            value = "$" if match[3] == "$" else self._value(match[1] or match[2] or match[3], depth)
            length += len(value)
            check_expansion(length)
            return value

        return _REFERENCE.sub(expansion, text)
