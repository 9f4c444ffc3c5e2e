"""The script that an agent CLI runs before and after each tool call. Exit code 2 refuses.

Importing `json` and `socket` would treble its time, so it passes the event on unread.
"""

import sys
from _socket import AF_UNIX, SOCK_STREAM, socket
from posix import environ

LONGEST_RESULT = 256 << 10


def main(bright: str) -> int:
    event = sys.stdin.buffer.read()
    if len(event) > LONGEST_RESULT or b"\\ud" in event.lower() or b"\n" in event.rstrip():
        event = _tidied(event)
    channel = socket(AF_UNIX, SOCK_STREAM)
    try:
        channel.connect(b"\0" + environ[b"OCOMB_CHANNEL"])
        channel.sendall(b'{"ask":"hook","bright":"%b","event":%b}\n' % (bright.encode(), event.rstrip()))
        answer = open(channel.detach(), "rb").readline()  # noqa: SIM115
        if answer.startswith(b'{"ok":true,'):
            return 0
        import json

        reason = json.loads(answer)["text"]
    except (KeyError, OSError, ValueError):
        reason = "refused by ocomb: the daemon did not answer"
    print(reason, file=sys.stderr)
    return 2


def _tidied(event: bytes) -> bytes:
    """On one line, with a long result cut, and no half of a surrogate pair."""
    import json

    fields = json.loads(event)
    if (result := fields.get("tool_response")) is not None:
        text = result if isinstance(result, str) else json.dumps(result, ensure_ascii=False)
        fields["tool_response"] = text[:LONGEST_RESULT]
    return json.dumps(fields, ensure_ascii=False).encode(errors="replace")


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
