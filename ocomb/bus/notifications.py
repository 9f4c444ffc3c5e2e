"""Desktop notifications, by the freedesktop.org specification.

They only point at what the inbox and the audit log already hold, so a lost one loses nothing. Any client
of the bus can send us a signal, so one counts only if it comes from the server that took the notification,
while it is the server, with a key that we offered. Closing a notification answers nothing.
"""

import asyncio
import html
import logging
import os
import shutil
import sys
import time
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ocomb import processes
from ocomb.dbusnext import Message, MessageBus, MessageFlag, MessageType, Variant
from ocomb.errors import Refusal, Unavailable
from ocomb.hive.layout import hives_folder, session_folder
from ocomb.queen import harvests, passphrase
from ocomb.queen.api import review
from ocomb.queen.events import Alert, Event, InboxChanged
from ocomb.queen.queen import Queen
from ocomb.text import count, harmless

SERVER = "org.freedesktop.Notifications"
BUS = "org.freedesktop.DBus"

_GATHERING = 0.3
_BURST = 10
_PATIENCE = 10
_MOST_KEPT = 200
_LONGEST_BODY = 400
_MOST_LINES = 6
_OCOMB = '"$0" -Pc "from ocomb.cli import main; main()"'
_TERMINALS = (
    ["xdg-terminal-exec"],
    ["x-terminal-emulator", "-e"],
    ["kgx", "--"],
    ["konsole", "-e"],
    ["xterm", "-e"],
)


@dataclass(eq=False)
class _Burst:
    """Alerts that came close together, as one notification."""

    alerts: list[Alert] = field(default_factory=list)
    latest: float = 0.0
    shown: list[Alert] = field(default_factory=list)
    stale: bool = True
    server: str = ""
    id: int = 0
    keys: tuple[str, ...] = ()

    def forget(self, seen: list[Alert]) -> None:
        """Its notification is gone, and what was not seen needs another."""
        self.alerts = [alert for alert in self.alerts if alert not in seen]
        self.server, self.id, self.shown, self.stale = "", 0, [], True


def attach(bus: MessageBus, queen: Queen) -> None:
    notifier = _Notifier(bus, queen)
    bus.add_message_handler(notifier.hear)
    queen.events.subscribe(notifier.notice)


def compose(alerts: list[Alert], *, may_allow: bool = True) -> tuple[str, str, dict[str, str]]:
    """The summary, the plain body and the actions. A key names its item, since the text may be replaced."""
    items = [alert for alert in alerts if alert.item]
    actions = {"review": "Review"}
    if len(alerts) > 1 and len(items) != 1:
        lines = [_clip(f"{alert.summary}: {alert.body}".partition("\n")[0], 80) for alert in alerts]
        more = [f"and {len(lines) - _MOST_LINES} more"] if len(lines) > _MOST_LINES else []
        return f"{len(alerts)} things need you", "\n".join([*lines[-_MOST_LINES:], *more]), actions
    alert = (items or alerts)[0]
    body = harmless(alert.body, lines=True)
    shown = _clip("\n".join(body.split("\n")[:_MOST_LINES]), _LONGEST_BODY)
    if alert.item:
        # What could not be shown whole cannot be allowed from here.
        allow = {f"allow:{alert.item}": "Allow"} if may_allow and shown == body else {}
        actions = {**allow, f"deny:{alert.item}": "Deny", **actions}
    return alert.summary, shown + (f"\nand {count(len(alerts) - 1, 'report')}" if alerts[1:] else ""), actions


def _clip(text: str, longest: int) -> str:
    return text if len(text) <= longest else text[: longest - 1] + "…"


class _Notifier:
    def __init__(self, bus: MessageBus, queen: Queen) -> None:
        self._bus = bus
        self._queen = queen
        self._bursts: list[_Burst] = []
        self._showing: asyncio.Task[None] | None = None
        self._listening = False

    def notice(self, event: Event) -> None:
        if isinstance(event, Alert) and event.grade != "note":
            last, now = self._bursts[-1] if self._bursts else None, time.monotonic()
            if not (last and last.alerts) or (last.server and now - last.latest > _BURST):
                self._bursts = [*self._bursts[-_MOST_KEPT:], last := _Burst()]
            last.alerts, last.latest, last.stale = [*last.alerts[-_MOST_KEPT:], event], now, True
        elif isinstance(event, InboxChanged) and not event.waiting:
            for burst in self._bursts:
                rest = [alert for alert in burst.alerts if alert.item != event.id]
                burst.alerts, burst.stale = rest, burst.stale or rest != burst.alerts
        else:
            return
        self._show_soon()

    def hear(self, message: Message) -> None:
        if message.message_type != MessageType.SIGNAL:
            return
        if (message.sender, message.member) == (BUS, "NameOwnerChanged") and message.body[0] == SERVER:
            for burst in self._bursts:
                burst.forget([alert for alert in burst.shown if not alert.item])
            self._show_soon()
        elif message.interface == SERVER and message.signature in ("us", "uu"):
            for burst in [b for b in self._bursts if (b.server, b.id) == (message.sender, message.body[0])]:
                if message.member == "NotificationClosed":
                    burst.forget(burst.shown)
                    self._show_soon()
                elif message.member == "ActionInvoked" and message.body[1] in burst.keys:
                    self._queen.tasks.start(self._act(message.body[1], burst.shown))

    def _show_soon(self) -> None:
        if any(burst.stale for burst in self._bursts) and (not self._showing or self._showing.done()):
            self._showing = self._queen.tasks.start(self._show_all())

    async def _show_all(self) -> None:
        try:
            if not self._listening:
                for rule in (
                    f"sender='{SERVER}'",
                    f"sender='{BUS}',member='NameOwnerChanged',arg0='{SERVER}'",
                ):
                    await self._call(BUS, "AddMatch", "s", f"type='signal',{rule}")
                self._listening = True
            while burst := next((burst for burst in self._bursts if burst.stale), None):
                await asyncio.sleep(_GATHERING)
                await self._show(burst)
        except Unavailable as failure:
            logging.debug("no notification was shown: %s", failure)

    async def _show(self, burst: _Burst) -> None:
        abilities = await self._call(SERVER, "GetCapabilities", "") if burst.alerts else None
        burst.stale = False
        if burst not in self._bursts:
            return
        if not (abilities and burst.alerts):
            self._bursts.remove(burst)
            with suppress(Unavailable):
                if burst.id:
                    await self._call(SERVER, "CloseNotification", "u", burst.id)
            return
        alerts = burst.alerts
        # A notification cannot ask for a passphrase.
        may_allow = self._queen.is_open and not passphrase.is_set(self._queen.vault)
        summary, body, actions = compose(alerts, may_allow=may_allow)
        body = harmless(body, lines=True)
        waits = any(alert.item or alert.grade == "stop" for alert in alerts)
        reply = await self._call(
            SERVER,
            "Notify",
            "susssasa{sv}i",
            "ocomb",
            burst.id,
            "dialog-warning",
            f"{self._queen.layout.name}: {_clip(harmless(summary), 80)}",
            html.escape(body, quote=False) if "body-markup" in abilities.body[0] else body,
            [word for action in actions.items() for word in action],
            {"urgency": Variant("y", 2 if any(alert.grade == "stop" for alert in alerts) else 1)},
            0 if waits else -1,
        )
        burst.server, burst.id, burst.keys, burst.shown = reply.sender, reply.body[0], tuple(actions), alerts

    async def _call(self, name: str, member: str, signature: str, *body: Any) -> Message:
        # With no display, starting a server on demand would only leave a failed unit.
        graphical = os.environ.keys() & {"DISPLAY", "WAYLAND_DISPLAY"}
        flags = MessageFlag.NONE if graphical else MessageFlag.NO_AUTOSTART
        path = "/" + name.replace(".", "/")
        call = Message(name, path, name, member, flags=flags, signature=signature, body=list(body))
        try:
            reply = await asyncio.wait_for(self._bus.call(call), _PATIENCE)
        except TimeoutError:
            raise Unavailable(f"{name} gave no answer") from None
        if not reply or reply.message_type == MessageType.ERROR:
            raise Unavailable(f"{name} refused {member}")
        return reply

    async def _act(self, key: str, alerts: list[Alert]) -> None:
        verb, _, item = key.partition(":")
        passphrase.caller.set(SERVER)
        try:
            if verb == "allow":
                await review.approve(self._queen, item, [], False)
            elif verb == "deny":
                await review.reject(self._queen, item, "")
            else:
                await asyncio.to_thread(_open_terminal, self._queen.layout.name, self._pages(alerts))
        except Refusal as refusal:
            self._queen.alert("report", refusal.message, refusal.hint)

    def _pages(self, alerts: list[Alert]) -> list[str]:
        """The commands that show what these alerts are about."""
        held = {item.id for item in self._queen.inbox.items(harvests.KIND)}
        items = [alert.item for alert in alerts if alert.item]
        diffs = [f"diff {item}" for item in items if item in held and len(items) == 1]
        return [*diffs, "inbox" if len(items) == len(alerts) else "guard digest"]


def _open_terminal(hive: str, pages: list[str]) -> None:
    """The user manager starts it, so that it has the desktop's environment and none of our hardening."""
    path = f"{Path.home()}/.local/bin:{os.environ.get('PATH', os.defpath)}"
    script = "".join(f"{_OCOMB} {page}; " for page in pages) + 'exec "${SHELL:-sh}"'
    for name, *options in _TERMINALS:
        if terminal := shutil.which(name, path=path):
            settings = [f"--setenv=OCOMB_HIVE={hive}", f"--setenv=OCOMB_HOME={hives_folder()}"]
            # systemd would expand a lone $.
            command = [terminal, *options, "sh", "-c", script.replace("$", "$$"), sys.executable]
            manager = {**processes.PLAIN_ENVIRONMENT, "XDG_RUNTIME_DIR": str(session_folder())}
            if not processes.run(
                ["systemd-run", "--user", "--collect", *settings, *command], env=manager
            ).returncode:
                return
    raise Unavailable("no terminal could be opened", f"ocomb --hive {hive} {pages[0]}")
