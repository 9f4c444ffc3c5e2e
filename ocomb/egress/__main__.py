"""`python -m ocomb.egress [CONTROL_FD]`: one daemon's own service, or with no argument systemd's."""

import ctypes
import os
import resource
import signal
import socket
import sys
import threading

from ocomb.egress.confine import confine
from ocomb.egress.permit import Network
from ocomb.egress.service import Service

SD_LISTEN_FDS_START = 3
PR_SET_PDEATHSIG = 1


def main() -> None:
    descriptors = list(map(int, sys.argv[1:]))
    if descriptors:
        ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
    elif os.environ.get("LISTEN_PID") == str(os.getpid()):
        descriptors += range(SD_LISTEN_FDS_START, SD_LISTEN_FDS_START + int(os.environ["LISTEN_FDS"]))
    sockets = {each.family: each for each in (socket.socket(fileno=fd) for fd in descriptors)}
    if socket.AF_UNIX not in sockets:
        sys.exit("ocomb-egress: no control socket; start ocomb-egress-control.socket")
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    threading.stack_size(1 << 19)
    confine()
    Service(sockets[socket.AF_UNIX], sockets.get(socket.AF_INET), Network()).run()


main()
