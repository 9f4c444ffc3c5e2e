"""Fetch each address in the mission, and pass on the text without interpreting it."""

import urllib.request

import swarmlet

LONGEST = 30_000

for address in swarmlet.mission().split():
    if address.startswith(("http://", "https://")):
        with urllib.request.urlopen(address, timeout=60) as page:
            print(f"From {address}:\n{page.read(LONGEST).decode(errors='replace')}\n")
