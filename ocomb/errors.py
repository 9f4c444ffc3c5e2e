"""Every way ocomb says no.

A message says what failed, in lower case and with no final period; a hint says what to type. Each
class is also a D-Bus error, `org.opencomb.Error.<class name>`, and an exit code from sysexits.h.
"""


class Refusal(Exception):
    """The request was understood and not carried out."""

    exit_code = 1

    def __init__(self, message: str, hint: str = "") -> None:
        super().__init__(message)
        self.message = message
        self.hint = hint


class BadInput(Refusal):
    """An argument is malformed, or past a stated limit."""

    exit_code = 2


class BrokenSeal(Refusal):
    """A signed file or the audit log is not as it was signed."""

    exit_code = 65


class NotFound(Refusal):
    """No hive, bee, cycle, secret or program has that name."""

    exit_code = 66


class Unavailable(Refusal):
    """The machine lacks something, or the daemon cannot be reached."""

    exit_code = 69


class Conflict(Refusal):
    """It would overwrite something newer, or the name is taken."""

    exit_code = 73


class Locked(Refusal):
    """The vault's key is not to be had."""

    exit_code = 77


class NeedsPassphrase(Refusal):
    """The hive has a passphrase, and this would widen rights or land held work."""

    exit_code = 77


class BadSettings(Refusal):
    """A settings file or a stored format cannot be read."""

    exit_code = 78
