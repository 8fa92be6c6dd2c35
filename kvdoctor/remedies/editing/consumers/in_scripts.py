"""What else an edit of a script would reach."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import PurePath

from kvdoctor.errors import InputError
from kvdoctor.model import Action
from kvdoctor.products.programs import LAUNCH_COMMAND
from kvdoctor.remedies.editing.consumers.faulty import IGNORE_THE_ENVIRONMENT, Faulty, can_launch
from kvdoctor.remedies.editing.consumers.input_texts import YAML_SUFFIXES, InputTexts, includes
from kvdoctor.remedies.editing.intent import Intent
from kvdoctor.remedies.editing.splices import Splice, splice_between
from kvdoctor.remedies.editing.statements import Script, Statement, script_in, script_of
from kvdoctor.syntax.shell.assignments import DECLARERS

_NOT_A_COMMAND = re.compile(r"\[\w.*\]$|[\w.%/-]+::?$|ifn?(?:eq|def)$|endif$|-?include$")
"""A unit's section, and a Makefile's rule or directive."""
REFERENCE = re.compile(r"""(?:\$[{(]?|(?:environ|getenv)\b[^"'\n]{0,8}["'])(\w+)""")
_SCRIPT = re.compile(rf"{LAUNCH_COMMAND.pattern}|\bexport \w")


class SharedUse(InputError):
    """Something other than the faulty workload would be affected."""


class ScriptConsumers:
    def __init__(self, inputs: InputTexts, faulty: Faulty) -> None:
        self._inputs = inputs
        self._faulty = faulty

    def check(self, intent: Intent, source: str, script: Script, edited: str) -> None:
        changes = script.changes(edited)
        scripts = self._inputs.sharing_variables(source, script)
        changed: set[str] = set()
        removed: set[str] = set()
        for old, new in changes:
            _check_form(old, new)
            if old and self._faulty.starts_another(source, old):
                raise SharedUse(f"line {old.lines[0]} also starts a workload that does not have the fault")
            changed |= _given_new_meaning(old, new, script)
            removed |= (old.assigned if old else set()) - (new.assigned if new else set())
            if old and new and intent.variable and _runs_code_of(old, scripts):
                changed.add(intent.variable)
            if old and new:
                self.check_embedded(intent, source, [*map(script_in, old.words)], [*map(script_in, new.words)])
                inner = [script_in(word) for word in old.words if word in new.words and _is_script(word)]
                self.check_references(intent.variable, inner)
        skipped = {old.start for old, _ in changes if old}
        if port := intent.old_port:
            self._check_port(port, scripts, (source, skipped), bool(changed))
        reached = self._follow(changed, removed, scripts, (source, skipped), may_follow=bool(port))
        is_exported = intent.variable in reached or any(
            each.variable(name) for each in self._faulty.components for name in reached
        )
        # Whoever reads a misspelt variable is better off with the right one.
        if is_exported and intent.change.action is not Action.RENAME:
            self._check_inheritors(scripts)
        if not self._faulty.launches_own(source, script):
            self.check_file_users(source, includers_pass=True)
        for name in changed:
            self.check_references(
                name, self._inputs.texts_run_by(self._inputs.parts_using(source)), is_lost=name in removed
            )
            self._check_interpolation(name, source)

    def check_embedded(self, intent: Intent, source: str, old: list[str], new: list[str]) -> None:
        """A script can stand in a YAML value, in a here-document or after `bash -c`."""
        lost, gained = [each for each in old if each not in new], [each for each in new if each not in old]
        for text in filter(_is_script, lost):
            edited = min(gained, key=lambda each: _size(splice_between(text, each)), default="")
            # Its lines are not the file's, so its launches are told apart when the edit is read back.
            ScriptConsumers(InputTexts({}), Faulty(self._faulty.components, Counter())).check(
                intent, f"a script in {source}", script_of(text), edited
            )

    @staticmethod
    def check_references(name: str, texts: Iterable[str], is_lost: bool = False) -> None:
        """A launch may take a setting from the variable. Nothing else in a container may."""
        for text in texts:
            if name in REFERENCE.findall(text):
                uses = [" ".join(each.words) for each in script_of(text).mentioning(name)]
                is_argument = re.fullmatch(rf"(?:--[\w-]+=)?\$\({name}\)", text)
                if is_lost or not (is_argument or (uses and all(map(LAUNCH_COMMAND.search, uses)))):
                    raise SharedUse(f"something else in the container uses {name}")

    def check_file_users(self, source: str, includers_pass: bool) -> None:
        """With `includers_pass`, a script that includes the file has been judged by its statements already."""
        name = PurePath(source).name
        for other, part in self._inputs.parts_using(source):
            if not self._faulty.owns(other, part):
                raise SharedUse(f"{part.title} in {other} also uses {name}, and does not have the fault")
        for other in self._inputs.naming(source):
            if not other.endswith(YAML_SUFFIXES):
                script = script_of(self._inputs.texts[other])
                included = {each.start for each in script.mentioning(name) if includers_pass and includes(each)}
                self._follow({name}, set(), {other: script}, (other, included), may_follow=False)

    def _check_interpolation(self, name: str, source: str) -> None:
        """Compose fills in its files from the `.env` beside them, without naming it."""
        for other in self._inputs.sources_with(name) if PurePath(source).name == ".env" else ():
            is_beside = other.endswith(YAML_SUFFIXES) and PurePath(other).parent == PurePath(source).parent
            if is_beside and name in REFERENCE.findall(self._inputs.texts[other]):
                raise SharedUse(f"{name} is also used in {other}")

    def _check_port(
        self, port: int, scripts: Mapping[str, Script], skipped: tuple[str, set[int]], has_variable: bool
    ) -> None:
        """Others find a port by its number. Only a variable of its own takes them along when it moves."""
        address = re.compile(rf":{port}\b")
        for other in self._inputs.sources_with(f":{port}"):
            if other not in scripts and address.search(self._inputs.texts[other]):
                raise SharedUse(f"{other} may expect it on port {port}")
        names = {str(port)}
        for source, script in scripts.items():
            for each in script.statements:
                words = [word for word, used in zip(each.words, each.mentions, strict=True) if used & names]
                is_edited = source == skipped[0] and each.start in skipped[1]
                if not words or is_edited or LAUNCH_COMMAND.search(" ".join(each.words)):
                    continue
                if not each.only_assigns or any(map(address.search, words)):
                    raise SharedUse(f"{source}:{each.lines[0]} may expect it on port {port}")
                names |= set() if has_variable else {name for word in words for name in each.assigned_by(word)}

    def _follow(
        self,
        names: set[str],
        removed: set[str],
        scripts: Mapping[str, Script],
        skipped: tuple[str, set[int]],
        may_follow: bool,
    ) -> set[str]:
        """All names that take a new value from these. With `may_follow`, any command may use them."""
        reached, waiting = set(names), list(names)
        while waiting:
            name = waiting.pop()
            for source, script in scripts.items():
                for user in script.mentioning(name):
                    if source == skipped[0] and user.start in skipped[1]:
                        continue
                    words = [word for word, used in zip(user.words, user.mentions, strict=True) if used & reached]
                    passed = {each for word in words for each in user.assigned_by(word)}
                    if user.program in ("cat", "tee") and any("\n" in word for word in words):
                        passed = user.written_files
                    is_file = "." in name or any(
                        each.endswith(f"/{name}") or each == name for each in self._inputs.texts
                    )
                    is_own = self._faulty.is_own(source, user) and (is_file or _is_one_use(name, words))
                    is_idle = is_file and not can_launch(user) and not includes(user)
                    if name in removed or not (passed or is_own or is_idle or may_follow):
                        raise SharedUse(f"{name} is also used at {source}:{user.lines[0]}")
                    waiting += passed - reached
                    reached |= passed
        return reached

    def _check_inheritors(self, scripts: Mapping[str, Script]) -> None:
        for source, script in scripts.items():
            for each in () if script.is_dockerfile else script.statements:  # A build's steps are over by then.
                is_inert = each.only_assigns or each.program in IGNORE_THE_ENVIRONMENT or _runs_code_of(each, scripts)
                is_inert = is_inert or bool(_NOT_A_COMMAND.match(each.command[0])) or each.command[1:3] == ["-m", "pip"]
                if not is_inert and not self._faulty.is_own(source, each) and not self._is_line_of_unit(script, each):
                    raise SharedUse(f"the command at {source}:{each.lines[0]} inherits the variable too")

    @staticmethod
    def _is_line_of_unit(script: Script, statement: Statement) -> bool:
        """Such as `Description=Chat engine`, which the shell would take for a command."""
        return "[Service]" in script.text and not statement.arguments[0].startswith("Exec")


def _is_script(text: str) -> bool:
    return bool(_SCRIPT.search(text)) and " " in text.strip()


def _size(splice: Splice) -> int:
    return splice.end - splice.start + len(splice.text)


def _is_one_use(name: str, words: list[str]) -> bool:
    return len(words) == 1 and not (_is_script(words[0]) and REFERENCE.findall(words[0]).count(name) > 1)


def _runs_code_of(statement: Statement, scripts: Mapping[str, Script]) -> bool:
    """Whether it calls a function or runs a shell script whose own statements are judged."""
    run = {word.strip("\"'").rpartition("/")[2] for word in statement.command[:2]}
    files = {PurePath(source).name for source in scripts if source.endswith(".sh")}
    return bool(run & files) or any(statement.program in script.functions for script in scripts.values())


def _check_form(old: Statement | None, new: Statement | None) -> None:
    """An assignment may go, or give way to `:`. Any other statement must still run the same program."""
    is_shell = old and old.program in (*DECLARERS, "") and not old.words[0].startswith("Environment=")
    if not old or (old.only_assigns and (not new or (is_shell and new.words == [":"]))):
        return
    is_assignment = old.only_assigns and new and new.only_assigns and (new.assigned or not old.assigned)
    if not is_assignment and (not new or old.only_assigns or old.program != new.program):
        raise SharedUse(f"the edit would break the command on line {old.lines[0]}")


def _given_new_meaning(old: Statement | None, new: Statement | None, script: Script) -> set[str]:
    names: set[str] = set()
    for one, other in ((old, new), (new, old)):
        for word in set(one.words) - set(other.words if other else ()) if one else ():
            names |= one.assigned_by(word) if one else set()
            names |= one.written_files if one and one.program in ("cat", "tee", "echo", "printf") else set()
    if old and new and old.program in script.functions and len(old.command) == len(new.command):
        pairs = enumerate(zip(old.command, new.command, strict=True))
        names |= {name for index, (before, after) in pairs if before != after for name in (f"${index}", "$@")}
    return names - {"export", "ENV", "ARG", "declare", "local", "readonly"}
