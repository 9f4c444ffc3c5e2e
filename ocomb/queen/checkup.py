"""What this machine can do for ocomb, found by trying it. It needs no daemon."""

import asyncio
import os
import platform
import pwd
import socket
import sys
import tempfile
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Literal

from msgspec import Struct

from ocomb import brights, processes
from ocomb.brights.bright import PYTHON
from ocomb.dbusnext import MessageBus
from ocomb.egress.client import Egress
from ocomb.errors import NotFound, Refusal, Unavailable
from ocomb.files import remove_tree
from ocomb.hive import hosts
from ocomb.hive.contract import BrightName, Limits
from ocomb.hive.layout import Layout, all_hives, has_user_manager, hives_folder, session_folder
from ocomb.hive.parsing import parse_hive
from ocomb.hive.settings import HiveSettings
from ocomb.propolis.cell.builder import Cells
from ocomb.propolis.cell.enclosures import find_program
from ocomb.propolis.cell.plan import Enforced, Plan
from ocomb.propolis.honey import Honey, git
from ocomb.propolis.keysources import Keyring
from ocomb.propolis.mounts import Mount, Overlay
from ocomb.queen import remedies
from ocomb.text import listed

Grade = Literal["ok", "limited", "failed"]

_PLAIN = HiveSettings()
_TRIAL_LIMITS = Limits(time="60s")
_VENDORS: tuple[BrightName, ...] = ("claude-code", "codex", "gemini", "opencode")


class Check(Struct, frozen=True):
    """With something "limited" cycles still fly; with something "failed" they do not."""

    name: str
    grade: Grade
    detail: str
    fix: str = ""


class Checkup:
    """Each trial returns what it found, or raises a Refusal whose hint is the fix."""

    def __init__(self) -> None:
        self._distribution: list[str] = []
        with suppress(OSError):
            release = platform.freedesktop_os_release()
            self._distribution = [release["ID"], *release.get("ID_LIKE", "").split()]
        self._cells = Cells("doctor", None)
        self._bus: MessageBus | None = None

    async def run(self) -> AsyncIterator[Check]:
        try:
            for name, trial in (("user namespaces", self._namespaces), ("bwrap", self._bwrap)):
                yield (walls := await _check(name, "failed", trial))
                if walls.grade != "ok":
                    break
            else:
                yield await _check("overlay", "limited", self._overlay)
                yield await _check("folder renames", "limited", self._renames)
            yield await _check("user manager", "limited", self._manager)
            if self._bus:
                yield await _check("linger", "limited", self._linger)
            if self._bus and walls.grade == "ok":
                yield await _check("controllers", "limited", self._controllers)
            yield await _check("keyring", "limited", self._keyring)
            yield await _check("egress", "failed", self._egress)
            if self._bus:
                yield await _check(f"port {hosts.PROXY_PORT}", "limited", self._port)
            if walls.grade == "ok":
                yield await _check("python", "failed", self._python)
                for vendor in _VENDORS:
                    yield await _check(vendor, "limited", self._bright, vendor)
            for layout in all_hives():
                yield await self._hive(layout)
        finally:
            await self._cells.close()

    def _install(self, need: str) -> str:
        return remedies.install(need, self._distribution)

    async def _in_cell(
        self,
        argv: Sequence[str],
        mounts: Sequence[Mount] = (),
        settings: HiveSettings = _PLAIN,
        cells: Cells | None = None,
    ) -> tuple[str, Enforced]:
        """The last line that `argv` writes in a real cell."""
        cells = cells or self._cells
        with open(os.devnull, "rb") as nothing, tempfile.TemporaryFile() as output:
            plan = Plan(
                name="doctor",
                enclosure=settings.enclosure,
                doors=cells.doors(settings.enclosure),
                argv=argv,
                cwd=Path("/tmp"),
                env={**processes.PLAIN_ENVIRONMENT, "HOME": "/tmp"},
                mounts=mounts,
                limits=_TRIAL_LIMITS,
                stdio=(nothing.fileno(), output.fileno(), output.fileno()),
                rootfs=settings.rootfs,
                image=settings.image,
            )
            cell = await cells.build(plan)
            cell.go()
            ending = await cell.wait()
            said = _last_line(os.pread(output.fileno(), 1 << 16, 0))
        if ending.exit_code:
            raise Unavailable(ending.cut_short or said or f"{argv[0]} ended with {ending.exit_code}")
        return said, cell.enforced

    async def _namespaces(self) -> str:
        # Through bwrap, because Ubuntu's AppArmor judges by the program.
        argv = ["--unshare-user", "--unshare-net", "--ro-bind", "/", "/", "true"]
        done = processes.run([self._program("bwrap"), *argv])
        if done.returncode:
            raise Unavailable(_last_line(done.stderr), remedies.user_namespaces(_sysctl))
        return "an unprivileged process can make them"

    def _program(self, name: str) -> str:
        try:
            return find_program(name)
        except Unavailable as missing:
            raise Unavailable(missing.message, self._install(name)) from None

    async def _bwrap(self) -> str:
        try:
            await self._in_cell(["true"])
        except Refusal as refusal:
            fix = remedies.user_namespaces(_sysctl)
            fix = self._install("libseccomp") if "libseccomp" in refusal.message else fix
            raise Unavailable(refusal.message, fix) from None
        return f"{_last_line(processes.run([find_program('bwrap'), '--version']).stdout)} built a cell"

    async def _staged(self, script: str) -> list[str]:
        """Run a script on an overlay where the hives are. Returns what the real folder then holds."""
        near = next(folder for folder in (hives_folder(), *hives_folder().parents) if folder.is_dir())
        scratch = Path(tempfile.mkdtemp(prefix=".ocomb-doctor-", dir=near))
        lower, upper, work = (scratch / name for name in ("lower", "upper", "work"))
        try:
            for folder in (lower / "old", upper, work):
                folder.mkdir(parents=True)
            overlay = Overlay((lower,), Path("/honey"), upper, work)
            await self._in_cell(["sh", "-ec", f"cd /honey; {script}"], [overlay])
            return os.listdir(lower)
        finally:
            remove_tree(scratch)

    async def _overlay(self) -> str:
        fix = 'keep hives on a local file system (OCOMB_HOME), or set `staging = "copy"` in hive.toml'
        try:
            if await self._staged("rmdir old; touch new") != ["old"]:
                raise Unavailable("a write went through to the real folder")
        except Refusal as refusal:
            raise Unavailable(refusal.message, fix) from None
        return "a cell's writes were staged"

    async def _renames(self) -> str:
        try:
            await self._staged(f'{PYTHON} -IS -c \'import os; os.rename("old", "new")\'')
        except Refusal as refusal:
            raise Unavailable(refusal.message, 'use `mv`, or set `staging = "copy"` in hive.toml') from None
        return "a cell renamed a folder on an overlay"

    async def _manager(self) -> str:
        if not has_user_manager():
            fix = f"where systemd runs: {self._install('session bus')}, then log in (not with su or sudo)"
            raise Unavailable("there is none, so hives run detached and without cgroup limits", fix)
        try:
            async with asyncio.timeout(10):
                self._bus = await MessageBus(f"unix:path={session_folder()}/bus").connect()
        except OSError:
            fix = f"{self._install('session bus')}, then log in again"
            raise Unavailable("its session bus does not answer", fix) from None
        return f"systemd {_systemctl('show', '--property=Version', '--value')} answers"

    async def _linger(self) -> str:
        user = pwd.getpwuid(os.getuid()).pw_name
        if not Path("/var/lib/systemd/linger", user).exists():
            raise Unavailable("hives stop when you log out", f"loginctl enable-linger {user}")
        return "hives go on after you log out"

    async def _controllers(self) -> str:
        cells = Cells("doctor", self._bus)
        try:
            _, enforced = await self._in_cell(["true"], cells=cells)
        finally:
            await cells.close()
        if missing := [name for name in ("memory", "cpu", "tasks") if getattr(enforced, name) is None]:
            unified = Path("/sys/fs/cgroup/cgroup.controllers").exists()
            raise Unavailable(f"not enforced: {', '.join(missing)}", remedies.controllers(unified))
        return "the kernel holds a cell's memory, cpu and task limits"

    async def _keyring(self) -> str:
        try:
            source, _ = Keyring().new_key("doctor", None)
        except Refusal as refusal:
            fix = f"unlock it; or {self._install('keyring')}; or give `ocomb hive init` a --key-file"
            raise Unavailable(refusal.message, fix) from None
        source.forget("doctor")
        return "it stored a trial key and gave it back"

    async def _egress(self) -> str:
        if self._bus:
            _systemctl("start", "ocomb-egress-control.socket", hint="ocomb setup")
        egress = Egress(managed=self._bus is not None)
        with socket.create_server(("127.0.0.1", 0)) as proxy:
            grant = await egress.grant(net=[], token="doctor", proxy=proxy)
            reader, writer = await asyncio.open_connection(*proxy.getsockname())
        answer = b""
        with suppress(OSError):
            writer.write(b"CONNECT doctor.invalid:443 HTTP/1.0\r\n\r\n")
            answer = await asyncio.wait_for(reader.readline(), 30)
        writer.close()
        await grant.close()
        await egress.close()
        if not answer.startswith(b"HTTP/1.1 403"):
            raise Unavailable("the proxy does not answer", "ocomb setup; journalctl --user -u ocomb-egress")
        return "the proxy refused a host that no badge names"

    async def _port(self) -> str:
        with suppress(Refusal):
            _systemctl("start", "ocomb-egress.socket")
        egress = Egress(managed=True)
        grant = await egress.grant(net=[], token=os.urandom(16).hex(), proxy=None)
        await grant.close()
        if grant.port != hosts.PROXY_PORT:
            message = "the proxy does not hold it, so the `none` enclosure uses another; cells need none"
            raise Unavailable(message, f"`ss -ltnp 'sport = {hosts.PROXY_PORT}'` shows who does")
        return "the proxy holds it"

    async def _python(self) -> str:
        """ocomb's own code in a cell runs on the system's Python, whichever runs the daemon."""
        program = "import sys; print(sys.version.split()[0]); sys.exit(sys.version_info < (3, 11))"
        try:
            version, _ = await self._in_cell([PYTHON, "-ISc", program])
        except Refusal as refusal:
            message = f"cells need {PYTHON} 3.11 or later, and found: {refusal.message}"
            raise Unavailable(message, self._install("python")) from None
        return f"cells have {version}, and ocomb runs on {sys.version.split()[0]}"

    async def _bright(self, name: BrightName) -> str:
        try:
            program = brights.named(name).locate("", os.environ.get("PATH", ""))
        except NotFound as missing:
            raise NotFound(f"{missing.message}; only bees of this bright need it", missing.hint) from None
        try:
            version, _ = await self._in_cell([*program.argv, "--version"], program.mounts)
        except Refusal as refusal:
            raise Unavailable(f"it fails in a cell: {refusal.message}", "install it again") from None
        return f"{version} runs in a cell"

    async def _hive(self, layout: Layout) -> Check:
        name = f"hive {layout.name}"
        try:
            settings = parse_hive(layout.settings.read_bytes(), layout.settings)
            folder = settings.honey_folder(layout)
            if not folder.is_dir():
                raise NotFound(f"its honey {folder} is missing", f"mend `honey` in {layout.settings}")
            if settings.enclosure == "podman":
                self._program("podman")
                await self._in_cell(["true"], settings=settings)
            honey = Honey(folder, layout.harvests)
            tracked = honey.tracked_secrets(settings.hide, settings.landing.dependency_folders)
            no_git = git.out_of_reach(folder)
        except (Refusal, OSError) as error:
            return _shortfall(name, "failed", error)
        if settings.enclosure == "none":
            return Check(name, "limited", "unprotected: its enclosure is none", f"edit {layout.settings}")
        if tracked:
            detail = (
                f"git tracks secret files, so cells see them: {listed(sorted(map(os.fsdecode, tracked)))}"
            )
            return Check(name, "limited", detail, "`git rm --cached` them, and change the secrets")
        if no_git:
            return Check(name, "limited", no_git)
        return Check(name, "ok", f"its settings are valid, and git tracks no secret file in {folder}")


async def _check(name: str, otherwise: Grade, trial: Callable[..., Awaitable[str]], *arguments: str) -> Check:
    try:
        return Check(name, "ok", await trial(*arguments))
    except (Refusal, OSError) as error:
        return _shortfall(name, otherwise, error)


def _shortfall(name: str, grade: Grade, error: Refusal | OSError) -> Check:
    return Check(name, grade, str(error), error.hint if isinstance(error, Refusal) else "")


def _systemctl(*arguments: str, hint: str = "") -> str:
    env = {**processes.PLAIN_ENVIRONMENT, "XDG_RUNTIME_DIR": str(session_folder())}
    done = processes.run(["systemctl", "--user", *arguments], env=env)
    if done.returncode:
        raise Unavailable(_last_line(done.stderr), hint)
    return _last_line(done.stdout)


def _sysctl(name: str) -> str:
    with suppress(OSError):
        return Path("/proc/sys", *name.split(".")).read_text().strip()
    return ""


def _last_line(output: bytes) -> str:
    return output.decode(errors="replace").strip().rpartition("\n")[2]
