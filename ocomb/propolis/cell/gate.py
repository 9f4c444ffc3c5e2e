"""The gate: a shell inside the cell, which becomes the command on an explicit go and on nothing else.

bwrap's own `--block-fd` also opens when its pipe closes. The gate's script comes on a descriptor,
so the command's environment is in no argument list, and the gate itself runs without it.

A gate that is started ahead of its cycle has neither that script nor its streams. A shell cannot take
descriptors from a socket, so it knocks: it makes a call that `traps` holds while the nurse puts them in.
"""

import os
import re
from shlex import join, quote

from ocomb.errors import BadInput
from ocomb.propolis.cell.nurse import FILE_FDS, GATE_FD, SCRIPT_FD, STDIO_FDS
from ocomb.propolis.cell.plan import Plan
from ocomb.propolis.traps import KNOCK

_ARRIVAL = f"""\
echo >&{GATE_FD}
test -s /proc/self/fd/{SCRIPT_FD} || kill -0 {KNOCK} 2>&-
. /proc/self/fd/{SCRIPT_FD}
"""
COMMAND = ("setsid", "/bin/sh", "-c", _ARRIVAL, "ocomb")

_SCRIPT = """\
read -r word <&{gate} && [ "$word" = go ] || exit 125
exec {streams} {closings}
cd {cwd} {terminal} || exit 125
set -- {argv}
unset word HOME HOSTNAME LC_ALL OLDPWD PATH PWD SHLVL TERM container
{exports}
case {program} in */*) test -e {program} ;; *) command -v -- {program} >/dev/null ;; esac ||
    {{ printf 'ocomb: %s: command not found in the cell\\n' {program} >&2; exit 127; }}
exec "$@"
"""


def script(plan: Plan) -> bytes:
    if not plan.argv:
        raise BadInput("there is no command to run")
    for name in plan.env:
        if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
            raise BadInput(f"{name!r} cannot name an environment variable", "use letters, digits and `_`")
    text = _SCRIPT.format(
        gate=GATE_FD,
        streams=" ".join(_stream(number, fd) for number, fd in enumerate(plan.stdio)),
        closings=" ".join(f"{fd}>&-" for fd in (GATE_FD, *STDIO_FDS, SCRIPT_FD, *FILE_FDS)),
        cwd=quote(str(plan.cwd)),
        # The first terminal that a session's leader opens becomes its own.
        terminal="</proc/self/fd/0" if plan.terminal else "",
        argv=join(plan.argv),
        exports="\n".join(f"export {name}={quote(value)}" for name, value in plan.env.items()),
        program=quote(plan.argv[0]),
    )
    if "\0" in text:
        raise BadInput("a command and its environment cannot hold a NUL character")
    return os.fsencode(text)


def _stream(number: int, fd: int) -> str:
    """The host's /dev/null is swapped for the cell's, whose mode not even root can change."""
    is_null = os.path.samestat(os.fstat(fd), os.stat(os.devnull))
    return f"{number}<>/dev/null" if is_null else f"{number}>&{STDIO_FDS[number]}"
