"""Usage: python3 tunnel.py PORT bulk|many [direct]

Fetches from the benchmark's server through the proxy in $http_proxy. Prints MiB/s, or tunnels a second.
"""

import base64
import os
import socket
import sys
import time
from urllib.parse import urlsplit

MIB = 2048
TUNNELS = 1500

direct, buffer = sys.argv[3:] == ["direct"], bytearray(1 << 20)
proxy = urlsplit(f"//127.0.0.1:{sys.argv[1]}" if direct else os.environ["http_proxy"])
token = base64.b64encode(f"{proxy.username}:{proxy.password}".encode()).decode()
credentials = f"Proxy-Authorization: Basic {token}\r\n" if proxy.username else ""
request = f"CONNECT 127.0.0.1:{sys.argv[1]} HTTP/1.1\r\nHost: 127.0.0.1:{sys.argv[1]}\r\n{credentials}\r\n"


def fetch(count):
    with socket.socket() as connection:
        connection.connect(("127.0.0.1", proxy.port))
        if not direct:
            connection.sendall(request.encode())
            assert b" 200 " in (answer := connection.recv(500)), answer
        connection.sendall(b"%d" % count)
        while count and (received := connection.recv_into(buffer)):
            count -= received
    assert count == 0


def rate(units, work):
    start = time.perf_counter()
    work()
    return units / (time.perf_counter() - start)


fetch(1)
if sys.argv[2] == "bulk":
    print(rate(MIB, lambda: fetch(MIB << 20)))
else:
    print(rate(TUNNELS, lambda: [fetch(1) for _ in range(TUNNELS)]))
