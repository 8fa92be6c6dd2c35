"""No input raises anything but ShellError, and no internal symbol escapes."""

from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from kvdoctor.syntax.shell import UNKNOWN, ShellError, interpret

SYNTAX = r"""if then elif else fi for in do done while until case esac function { } ( ) (( )) [[ ]] [ ] ! ; ;; ;& & &&
|| | < > >> << <<- <<< >& ' " ` \ $ ${ $( $(( $' A B f A= A+= A=( A[ $A $1 $@ $# $? ${A ${#A ${!A [@] : :- := :+ # % /
// * ? , .. = == =~ -eq -n -a -v -r -d -c 0 1 -1 08 + ** %s %d EOF export local declare unset set shift eval bash
source read printf echo cat tee seq let return exit break continue env serve"""
FRAGMENTS = [*SYNTAX.split(), " ", "\n", "\0", "²", UNKNOWN, "\U000f0000"]

fragments = st.lists(st.sampled_from(FRAGMENTS), max_size=30)
scripts = st.text() | fragments.map("".join) | fragments.map(" ".join)


@settings(max_examples=600, derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck))
@given(scripts, st.sampled_from([None, [], ["a", "1"]]))
def test_only_shell_errors(text, args):
    try:
        script = interpret(text, args=args, env={"B": f"1{UNKNOWN}"})
    except ShellError as error:
        assert "limit" in str(error)
        return
    assert script.runs
    for run in script.runs:
        texts = [*run.conditions, *(word.text for command in run.commands for word in command.words)]
        assert all(character < "\U000f0000" for character in "".join(texts))
