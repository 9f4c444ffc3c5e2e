"""The gate: a shell inside the cell, which becomes the command on an explicit go and on nothing else.

bwrap's own `--block-fd` also opens when its pipe closes. The gate's script comes on a descriptor,
so the command's environment is in no argument list, and the gate itself runs without it.
"""

import os
import re
from shlex import join, quote

from ocomb.errors import BadInput
from ocomb.propolis.cell.nurse import FILE_FDS, GATE_FD, STDIO_FDS
from ocomb.propolis.cell.plan import Plan

COMMAND = ("/bin/sh", "-c", f". /proc/self/fd/{FILE_FDS[0]}", "ocomb")

_SCRIPT = """\
setsid=$(command -v setsid) || {{ echo 'setsid was not found' >&2; exit 125; }}
echo >&{gate} && read -r word <&{gate} && [ "$word" = go ] || exit 125
exec {streams} {closings}
cd {cwd} || exit 125
set -- "$setsid" {terminal} -- {argv}
unset setsid word HOME HOSTNAME LC_ALL OLDPWD PATH PWD SHLVL TERM container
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
        closings=" ".join(f"{fd}>&-" for fd in (GATE_FD, *STDIO_FDS, *FILE_FDS)),
        cwd=quote(str(plan.cwd)),
        terminal="-c" if plan.terminal else "",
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
