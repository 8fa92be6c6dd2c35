"""Finds the real program behind `exec`, `env`, `sudo`, `srun` and the like."""

import re
from collections.abc import Mapping, Sequence

from msgspec import Struct
from msgspec.structs import replace

from kvdoctor.syntax.shell.words import Word

_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)=(.*)", re.DOTALL)


class _Wrapper(Struct, frozen=True):
    valued_options: str = ""  # those whose value is the next word
    operands: int = 0  # words between the options and the program
    takes_assignments: bool = False


_APPTAINER = _Wrapper("-B --bind --env -H --home -o --overlay --pwd --cwd -W --workdir --mount", operands=1)
_WRAPPERS = {
    "exec": _Wrapper("-a"),
    "env": _Wrapper("-u --unset -C --chdir", takes_assignments=True),
    "nohup": _Wrapper(),
    "setsid": _Wrapper(),
    "nice": _Wrapper("-n --adjustment"),
    "tini": _Wrapper("-p -e"),
    "dumb-init": _Wrapper("-r --rewrite"),
    "sudo": _Wrapper("-u --user -g --group -C -D --chdir -p --prompt -T", takes_assignments=True),
    "time": _Wrapper("-f --format -o --output", takes_assignments=True),
    "timeout": _Wrapper("-k --kill-after -s --signal", operands=1),
    "stdbuf": _Wrapper("-i -o -e --input --output --error"),
    "taskset": _Wrapper(operands=1),
    "numactl": _Wrapper(
        "-N --cpunodebind -m --membind -C --physcpubind -i --interleave -p --preferred -P --preferred-many"
    ),
    "srun": _Wrapper(
        "-A --account -c --cpus-per-task -C --constraint -D --chdir -e --error -G --gpus -i --input -J --job-name "
        "-m --distribution -n --ntasks -N --nodes -o --output -p --partition -q --qos -r --relative -t --time "
        "-w --nodelist -x --exclude --container-image --container-mounts --container-name --container-workdir "
        "--container-env --cpu-bind --cpus-per-gpu --export --gpu-bind --gpus-per-node --gpus-per-task --gres "
        "--het-group --jobid --mem --mem-bind --mem-per-cpu --mem-per-gpu --mpi --ntasks-per-node --reservation"
    ),
    "conda run": _Wrapper("-n --name -p --prefix --cwd"),
    "micromamba run": _Wrapper("-n --name -p --prefix --cwd"),
    "poetry run": _Wrapper(),
    "apptainer exec": _APPTAINER,
    "singularity exec": _APPTAINER,
    "uv run": _Wrapper(
        "-p --python -w --with --with-editable --with-requirements --extra --group --only-group --no-group --package "
        "--project --directory --env-file --index --default-index -i --index-url --extra-index-url -f --find-links"
    ),
}


def unwrap(words: Sequence[Word], env: Mapping[str, Word]) -> tuple[tuple[Word, ...], dict[str, Word]]:
    """Strip the wrappers, and apply what they set or unset. A wrapper with no program after it stays."""
    remaining, effective = tuple(words), dict(env)
    while remaining:
        name, start = remaining[0].text.rpartition("/")[2], 1
        if len(remaining) > 1 and f"{name} {remaining[1].text}" in _WRAPPERS:
            name, start = f"{name} {remaining[1].text}", 2
        if name not in _WRAPPERS:
            break
        inner_env = dict(effective)
        inner = _strip(name, remaining[start:], inner_env)
        if not inner:
            break
        remaining, effective = inner, inner_env
    return remaining, effective


def _strip(name: str, words: tuple[Word, ...], env: dict[str, Word]) -> tuple[Word, ...]:
    wrapper = _WRAPPERS[name]
    valued_options = wrapper.valued_options.split()
    position = 0
    while position < len(words):
        word = words[position]
        if wrapper.takes_assignments and (assignment := _ASSIGNMENT.fullmatch(word.text)):
            env[assignment[1]] = replace(word, text=assignment[2])
        elif name == "uv run" and word.text in ("-m", "--module"):
            return (replace(word, text="python"), replace(word, text="-m"), *words[position + 1 :])
        elif word.text.startswith("-"):
            option, _, value = word.text.partition("=")
            if word.text in valued_options and position + 1 < len(words):
                position += 1
                value = words[position].text
            _apply_option(name, option, replace(word, text=value), env)
        else:
            break
        position += 1
    return words[position + wrapper.operands :]


def _apply_option(name: str, option: str, value: Word, env: dict[str, Word]) -> None:
    if name == "env" and option in ("-", "-i", "--ignore-environment"):
        env.clear()
    elif name == "env" and option in ("-u", "--unset"):
        env.pop(value.text, None)
    elif (name, option) in (("srun", "--export"), ("apptainer exec", "--env"), ("singularity exec", "--env")):
        for item in value.text.split(","):
            if assignment := _ASSIGNMENT.fullmatch(item):
                env[assignment[1]] = replace(value, text=assignment[2])
