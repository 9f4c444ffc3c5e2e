"""Keeps a secret out of an answer, should the upstream echo it."""

from collections.abc import Iterable

from ocomb.hive.secrecy import spellings


class Mask:
    """Puts as many asterisks as it takes away, so that lengths stay true."""

    def __init__(self, secrets: Iterable[str]) -> None:
        forms = {form.encode() for secret in secrets if secret for form in spellings(secret)}
        self._forms = sorted(forms, key=len, reverse=True)
        self._held = b""

    def whole(self, content: bytes) -> bytes:
        for form in self._forms:
            content = content.replace(form, b"*" * len(form))
        return content

    def feed(self, chunk: bytes) -> bytes:
        """Mask a piece of a stream, holding back only an end that could be the start of a secret."""
        content = self.whole(self._held + chunk)
        cut = min((_unfinished(content, form) for form in self._forms), default=len(content))
        self._held = content[cut:]
        return content[:cut]

    def rest(self) -> bytes:
        return self._held


def _unfinished(content: bytes, form: bytes) -> int:
    """Where `content` begins `form` and then runs out, or else its length."""
    start = content.find(form[0], max(len(content) - len(form) + 1, 0))
    while start != -1 and not form.startswith(content[start:]):
        start = content.find(form[0], start + 1)
    return len(content) if start == -1 else start
