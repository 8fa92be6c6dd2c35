"""The evaluator and real bash must hand `show` the same arguments."""

import shutil
import subprocess

import pytest

from kvdoctor.syntax.shell import interpret

BASH = shutil.which("bash")
SHOW = '#!/bin/sh\nfor word; do printf \'%s\\037\' "$word"; done >> "$SHOWN"; printf \'\\036\' >> "$SHOWN"\n'

SNIPPETS = r"""
show a\ b 'c $d' "e \" \$ \x" $'f\tg\x41' "" a\
b é
---
A="1  2 "; E=; show $A "$A" x$A"y" $E "$E" ${A}z
---
a=1 b=2 d=3; show $a$b/c-$d.e {\"a\":$a} "$"  a#b # comment
---
show --a `# first` \
  --b `# second` > out.log 2>&1 --c
---
unset U; E=; S=x; show ${U:-a b} "${U:-a b}" ${E-u} ${E:-e} ${S:+"p q"} ${U:+n} "${U:=z}" $U "${E:-"q"}"
---
unset C; show "${C:-{\"k\":1\}}" ${C:-'{"k": 1}'} "${C:-'x'}"
---
P=/m/a.b/c.tar.gz; show ${P##*/} ${P#*/} ${P%.*} ${P%%.*} ${P/a/X} ${P//[a.]/_} ${P/#\/m/} ${P/%gz/xz} ${#P}
---
W=hello; show ${W^^} ${W^} ${W:1:3} ${W: -2} ${W:1:-1}; N=W; show ${!N}; U=AB; show ${U,,}
---
a=7; show $((a*3+1)) $((-a/2)) $((-a%2)) $((2**3**2)) $((1<<4|1)) $((a>3?1:2)) $((0x10+010+2#11)) $(((a+1)*2))
---
i=1; ((i++)); ((i+=5)); let i*=2 j=i-1; show $i $j $((0&&i++)) $i $((i--)) $((--i)) $((9223372036854775807+1))
---
declare -i n=2+3; n+=4; declare -l l=AB; readonly R=1; show $n $l $R
---
A=(a "b c"); A+=(d
  e # note
); A[6]=f; show "${A[@]}" ${A[@]} "${A[*]}" ${#A[@]} ${A[-1]} "${!A[@]}" "x${A[@]:1:2}y" $A
---
A=(a b c); unset 'A[1]'; E=(); show "${A[@]/#/-}" "${E[@]}" ${E[@]+"${E[@]}"} ${A[@]+"${A[@]}"}
---
declare -A M=([x]=1 ["y z"]=2); M[w]=3; k=x; show ${M[$k]} "${M[y z]}" ${#M[@]} ${M[q]:-none} $((M[w]+1))
---
show "$@" $# "$*"; shift; show $1 "${2:-none}"; set -- p q r; show "${@:2}" ${#}
---
while [[ $# -gt 0 ]]; do case $1 in one) A=$2; shift 2;; *) shift;; esac; done; show "$A"
---
for x in ab b.c done; do case $x in a*|z) show 1;& q) show 2;; *.[a-c]) show 3;;& ?.c) show 4;;
done) show 5;; esac; done
---
A=5; if [ $A -lt 3 ]; then show a; elif [ "$A" = 5 -a ! -z "$A" ]; then show b; else show c; fi
---
A=abc; [[ $A == a* && $A != "a*" ]] && show glob; [[ ( -z $A || 1 -eq 2 ) ]] || show neither; ! false && show not
---
V=v1.22; if [[ $V =~ ^v([0-9]+)\.([0-9]+)$ ]]; then show ${BASH_REMATCH[2]}; fi; (( 3 > 2 )) && show more
---
show a{b,c{d,e}}f {1..3} {08..10} {c..a} {0..6..3} {x} "{a,b}"
---
for i in $(seq 0 2); do for ((j=0; j<3; j++)); do [ $j = 1 ] && continue; [ $i = 1 ] && continue 2
show $i$j; done; done
---
n=0; until [ $n -ge 3 ]; do show $n; n=$((n+1)); done; for a; do show "$a"; break; done
---
x=1; f() { local x=$x$1; g; return 3; }; function g { show $x; }; f 2; show $? $x
---
run() { "$@"; }; run show "a b" c; A=1; (A=2; show $A; exit 4; show no); show $A $?; exit; show never
---
J=$(cat <<EOF
{"a": $((1+1)), "b": "\$x", "c": '$1'}
EOF
); show "$J"
---
read -r -d '' J <<-'EOF' || true
	{"a": "$b"}
	x
	EOF
show "$J"
---
IFS=, read -ra G <<< "0,1,,3"; show "${G[@]}"; read a b <<< " x  y z "; show "$a" "$b"; show "$(IFS=:; echo "${G[*]}")"
---
show "$(printf '%s-%03d,' a 1 b 2)" $(echo -n x; echo y) `echo z` "$(seq -s, 0 3)"; printf -v V '%5s|' a; show "$V"
---
echo a > f; printf 'b\n' >> f; cat <<EOF | tee -a f > /dev/null
c
EOF
while read -r line; do show $line; done < f; show "$(<f)"
---
C='show "a b" $X'; X=1; eval "$C"; eval "Y=$X$X"; show $Y
---
export A=1; B=2; C=3 bash -c 'show $A "$B" $C $1; A=9' _ arg; show $A; env D=4 sh -ec 'exec show $D'
---
f() { case $1 in a) echo first;; *) echo other;; esac; }; show $(f a) $(case b in b) f b;; esac)
---
echo 'S=$1; return; S=no' > ./lib.sh; . ./lib.sh given; show $S $1
---
if [[ a ]] then { { show a; } } fi; for ((i=0;i<2;i++)) do (show $i) done; case b
in b) show b
esac
---
{ echo x; echo y; } > f && true; mapfile -t L < f; show "${L[@]}"
""".strip().split("\n---\n")


@pytest.mark.skipif(BASH is None, reason="bash is not installed")
@pytest.mark.parametrize("snippet", SNIPPETS, ids=range(len(SNIPPETS)))
def test_same_arguments_as_bash(snippet, tmp_path):
    show, shown = tmp_path / "show", tmp_path / "shown"
    show.write_text(SHOW)
    show.chmod(0o755)
    args = ["one", "two words"]
    env = {"PATH": f"{tmp_path}:/usr/bin:/bin", "SHOWN": str(shown)}
    subprocess.run([BASH, "-c", snippet, "bash", *args], cwd=tmp_path, env=env, stdin=subprocess.DEVNULL, timeout=60)
    expected = [call.split("\x1f")[:-1] for call in shown.read_text(encoding="utf-8").split("\x1e")[:-1]]

    script = interpret(snippet, args=args)

    (run,) = script.runs
    assert [[word.text for word in command.words[1:]] for command in run.commands] == expected
    assert script.syntax_error_line is None
