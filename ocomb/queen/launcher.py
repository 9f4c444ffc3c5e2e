"""The one launcher: fly a cleared bright in a cell, with its ways out served for as long as it lives."""

import asyncio
import secrets
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path
from socket import socket
from typing import TYPE_CHECKING

from msgspec import Struct
from msgspec.structs import replace

from ocomb import brights
from ocomb.brights import channel
from ocomb.brights.bright import Briefing, Host, Launch, Outcome
from ocomb.egress.client import proxy_environment
from ocomb.errors import Refusal
from ocomb.gateway import Access, Tokens, model_url
from ocomb.hive import hosts
from ocomb.hive.contract import in_honey
from ocomb.propolis import toolchains
from ocomb.propolis.cell.plan import Doors, Ending, Plan
from ocomb.propolis.cell.running import Cell
from ocomb.propolis.mounts import HOME, Bind, Data, Mount
from ocomb.queen.budgets import CycleMeter
from ocomb.queen.environment import base_environment, programs_in
from ocomb.queen.flight import Flight
from ocomb.queen.flighthole import SCRIPT
from ocomb.queen.pipes import Pipes

if TYPE_CHECKING:
    from ocomb.queen.gate import Gate
    from ocomb.queen.queen import Queen


class Flown(Struct, frozen=True):
    """`errors` is the end of the program's standard error."""

    ending: Ending
    outcome: Outcome = Outcome()
    errors: str = ""


class Launcher:
    """With no `home`, the cell's HOME is its own /tmp. With a `gate`, the guard hears of refused hosts."""

    def __init__(self, queen: "Queen", flight: Flight, host: Host, gate: "Gate | None" = None) -> None:
        self._queen = queen
        self._flight = flight
        self._host = host
        self._gate = gate
        self._bright = brights.named(flight.contract.bright)
        self._doors: Doors = queen.cells.doors(flight.contract.enclosure)
        self._placeholder = "ocomb-" + secrets.token_hex(16)
        self._token = secrets.token_hex(16)
        self._trouble = ""
        attended = flight.order.console and flight.order.console.terminal
        self._meter: CycleMeter = queen.budgets.meter(
            flight.contract,
            None if attended else flight.settings.budget,
            lambda provider, model: queen.warden.registry.read().price(provider, model),
            lambda notice: queen.alert("report", "A budget is running low", notice),
        )

    def briefing(self) -> Briefing:
        """What the bright is told whatever its mission. A bee that could not work stays home."""
        clearance = self._flight.clearance
        briefing = Briefing(
            settings=clearance.bee,
            program=self._bright.locate(clearance.bee.program, self._flight.order.path),
            honey=clearance.honey,
            instructions=clearance.beacons,
            skills=clearance.skills,
            key=self._placeholder,
        )
        if not (found := clearance.provider):
            return briefing
        name, provider = found
        if spent := self._meter.exhausted:
            raise Refusal(spent, "wait for tomorrow, or raise the limit with `ocomb bee edit`")
        if provider.secret and not clearance.bee.login and not self._flight.order.console:
            self._queen.vault.get(provider.secret)
        return replace(briefing, model_url=model_url(name, self._doors.gateway_port), api=provider.api)

    async def fly(self, briefing: Briefing, view: Sequence[Mount], home: Path | None = None) -> Flown:
        if console := self._flight.order.console:
            async with self._cell(self._launch(briefing), view, home, console.stdio) as cell:
                self._flight.release_console()
                flown = Flown(await cell.wait())
        else:
            flown = await self._converse(briefing, view, home)
        if self._flight.clearance.bee.login and (provider := self._flight.clearance.provider):
            said = flown.outcome.usage
            self._meter.charge(
                provider[0], briefing.settings.model, Tokens(said.input, said.output, said.cached)
            )
        self._flight.receipt.usage += self._meter.usage
        if self._meter.usage.tokens and not self._trouble:
            self._queen.weather.brighten(self._flight.clearance)
        ending, outcome = flown.ending, flown.outcome
        return replace(
            flown,
            ending=replace(ending, cut_short=ending.cut_short or self._meter.refused),
            outcome=replace(outcome, error=outcome.error and (self._trouble or outcome.error)),
        )

    def _launch(self, briefing: Briefing) -> Launch:
        order = self._flight.order
        if order.login:
            return self._bright.login(briefing)
        if brights.recognise(order.command):
            return self._bright.interactive(briefing, order.command)
        launch, script = self._bright.launch(briefing), self._flight.clearance.script
        return launch if script is None else replace(launch, mounts=(*launch.mounts, Data(script, SCRIPT)))

    async def _converse(self, briefing: Briefing, view: Sequence[Mount], home: Path | None) -> Flown:
        async with Pipes() as pipes, self._cell(self._launch(briefing), view, home, pipes.theirs) as cell:
            pipes.release()
            errors = asyncio.create_task(pipes.last_errors())
            talk = asyncio.create_task(self._bright.converse(briefing, pipes.stdin, pipes.stdout, self._host))
            talk.add_done_callback(self._after_talk)
            try:
                ending = await cell.wait()
                # A question to the keeper may be all that the conversation still waits for.
                await asyncio.wait([talk], timeout=0.1 if ending.cut_short else 5)
                return Flown(ending, talk.result() if talk.done() else Outcome(), await errors)
            finally:
                talk.cancel()
                errors.cancel()

    def _after_talk(self, talk: "asyncio.Task[Outcome]") -> None:
        if not talk.cancelled() and talk.exception():
            self._queen.tasks.start(self._flight.stop("its bright could not be understood"))

    @asynccontextmanager
    async def _cell(
        self, launch: Launch, view: Sequence[Mount], home: Path | None, stdio: Sequence[int]
    ) -> AsyncIterator[Cell]:
        """The command starts only on the last line, when every wall and every way out is as agreed."""
        queen, flight = self._queen, self._flight
        async with AsyncExitStack() as stack:
            if is_bare := flight.contract.enclosure == "none":
                await self._grant(stack, None, {})
                self._doors = replace(self._doors, proxy_port=flight.grant.port)
            cell = flight.cell = await queen.cells.build(await self._plan(launch, view, home, stdio))
            flight.housed.set()
            stack.push_async_callback(cell.stop, "its launch failed")
            flight.receipt.enforced = cell.enforced
            stack.push_async_callback(queen.gateway.open(cell.gateway, self._access()).close)
            listener = cell.channel.dup()
            serving = queen.tasks.start(channel.serve(listener, self._host))
            serving.add_done_callback(lambda _: listener.close())
            stack.callback(serving.cancel)
            if not is_bare:
                await self._grant(stack, cell.proxy, cell.local)
            for port in flight.order.console.ports if flight.order.console else ():
                await cell.publish(port)
            # From here on a crash counts the cycle as begun, and a begun mission is never begun again.
            queen.history.save_draft(flight.receipt)
            flushed = queen.tasks.start(asyncio.to_thread(queen.db.flush))
            if flight.order.mission:
                await flushed
            if flight.stopped.done():
                await cell.stop(flight.stopped.result())
            else:
                cell.go()
            yield cell

    async def _grant(self, stack: AsyncExitStack, proxy: socket | None, local: dict[int, socket]) -> None:
        flight = self._flight
        login_hosts = self._bright.login_hosts if flight.clearance.bee.login else ()
        flight.grant = await self._queen.egress.grant(
            net=(*flight.contract.badges.net, *login_hosts),
            token=self._token,
            proxy=proxy,
            local=local,
            upstream_proxy=flight.settings.upstream_proxy,
            on_refused=self._gate.host_refused if self._gate else lambda target, reason: None,
        )

        @stack.push_async_callback
        async def close() -> None:
            traffic = await flight.grant.close()
            flight.receipt.add_traffic(traffic.reached, traffic.refused, traffic.partial)

    async def _plan(
        self, launch: Launch, view: Sequence[Mount], home: Path | None, stdio: Sequence[int]
    ) -> Plan:
        flight, identity = self._flight, self._queen.git_identity
        contract, settings, honey = flight.contract, flight.settings, flight.clearance.honey
        tools, programs, tool_env = toolchains.provide(
            [Path(path).expanduser() for path in settings.toolchains]
        )
        shown = [Path(path) for path in contract.badges.read if not in_honey(path)]
        git = identity.current(honey) or await asyncio.to_thread(identity.read, honey)
        mounts = [
            *tools,
            *(Bind(path, path) for path in shown),
            brights.INCELL_MOUNT,
            *git,
            *launch.mounts,
            *view,
        ]
        if home:
            home.mkdir(mode=0o700, parents=True, exist_ok=True)
            mounts.append(Bind(home, HOME, writable=True))
        if flight.order.console:
            programs = [*programs_in(honey, flight.order.path), *programs]
        env = base_environment(
            contract, self._doors, HOME if home else Path("/tmp"), programs, self._placeholder
        )
        env |= {**tool_env, **proxy_environment(self._token, self._doors.proxy_port)}
        cwd = honey if view else Path("/tmp")
        if console := flight.order.console:
            env |= console.env
            cwd = console.cwd if any(console.cwd.is_relative_to(top) for top in (cwd, *shown)) else cwd
        return Plan(
            name=flight.id,
            enclosure=contract.enclosure,
            doors=self._doors,
            argv=launch.argv,
            cwd=cwd,
            env=env | launch.env,
            mounts=mounts,
            limits=contract.limits,
            stdio=(stdio[0], stdio[1], stdio[2]),
            terminal=bool(console and console.terminal),
            local_ports=hosts.local_ports(contract.badges.net),
            rootfs=settings.rootfs,
            image=settings.image,
        )

    def _access(self) -> Access:
        flight, vault = self._flight, self._queen.vault
        known = {name: vault.get(name) for name in vault.names()}
        providers = [found] if (found := flight.clearance.provider) else []
        services = [(name, flight.settings.services[name]) for name in flight.contract.badges.services]
        return Access(
            placeholder=self._placeholder,
            on_host=flight.contract.enclosure == "none",
            providers={name: (provider, known.get(provider.secret)) for name, provider in providers},
            services={name: (service, known.get(service.secret)) for name, service in services},
            open_web=hosts.OPEN_WEB in flight.contract.badges.net,
            read_only_services=flight.contract.public,
            upstream_proxy=flight.settings.upstream_proxy,
            meter=self._meter,
            on_trouble=self._note_trouble,
            on_refused=lambda request, reason: flight.receipt.add_traffic((), {request: reason}, False),
        )

    def _note_trouble(self, provider: str, status: int, retry_after: float | None) -> None:
        self._trouble = self._queen.weather.darken(self._flight, provider, status, retry_after)
