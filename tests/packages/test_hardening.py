"""A probe runs under the egress unit's own settings, and as the control without them."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

UNIT = Path(__file__).parents[2] / "units/ocomb-egress.service"
PROBES = {
    "a Unix socket": "import socket; socket.socket(socket.AF_UNIX)",
    "writable code": "import mmap; mmap.mmap(-1, 4096, prot=mmap.PROT_WRITE | mmap.PROT_EXEC)",
    "a user namespace": "import ctypes; assert ctypes.CDLL(None).unshare(0x10000000) == 0",
    "a filtered call": "import os; os.setpriority(os.PRIO_PROCESS, 0, 19)",
    "new privileges": "assert 'NoNewPrivs:\\t0' in open('/proc/self/status').read()",
}


def succeeds(program, *, hardened):
    service = UNIT.read_text().partition("[Service]")[2] if hardened else ""
    settings = re.findall(r"^(?!Type=|ExecStart=|Sockets=)\w+=.*", service, re.M)
    argv = ["systemd-run", "--user", "--quiet", "--pipe", "--collect", *(f"-p{each}" for each in settings)]
    return subprocess.run([*argv, sys.executable, "-Ic", program], input=b"").returncode == 0


def test_the_egress_unit_may_use_the_network():
    assert succeeds("import socket; socket.create_server(('127.0.0.1', 0))", hardened=True)


@pytest.mark.parametrize("probe", PROBES)
def test_the_egress_unit_is_refused(probe):
    assert succeeds(PROBES[probe], hardened=False)
    assert not succeeds(PROBES[probe], hardened=True)
