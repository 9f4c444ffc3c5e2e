"""Leave AI agents working unattended: sandboxed cycles, inspected work, signed receipts."""

__version__ = "0.2.1"
