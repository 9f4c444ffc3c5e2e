"""ocomb and its peers, interleaved, with all of ocomb's defaults on. tests/bench/run starts this."""

import json
import os
import re
import signal
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, suppress
from pathlib import Path

from hives import Hive, git, make_project, until

from ocomb.cli.client import Hive as Client
from ocomb.hive.layout import Layout
from ocomb.propolis.cell.gauges import descendants, signal_all

TOOLS, PEERS = Path("/var/cache/ocomb-tests"), Path("/var/cache/ocomb-bench/peers/bin")
CODEX_SETTINGS = """
[features]
network_proxy = true
[permissions.proxied]
extends = ":workspace"
network = { enabled = true, allow_local_binding = true, domains = { "127.0.0.1" = "allow" } }
"""
SQUID = TOOLS / "squid/usr"
SQUID_SETTINGS = f"""
http_port 127.0.0.1:3128
http_access allow all
cache deny all
access_log none
cache_log /dev/null
pid_filename none
pinger_enable off
mime_table /dev/null
unlinkd_program {SQUID}/lib/squid/unlinkd
icon_directory {SQUID}/share/squid/icons
error_directory {SQUID}/share/squid-langpack/templates
"""
IDLE_SECONDS = 120
scratch = Path(tempfile.mkdtemp(dir="/var/tmp"))
peer_environment = {"HOME": str(scratch), "PATH": f"{PEERS}:{TOOLS}/bin:/usr/local/bin:/usr/bin:/bin"}


def command(*argv, cwd=scratch, env=peer_environment):
    def run():
        done = subprocess.run(
            argv, cwd=cwd, env=env, stdin=subprocess.DEVNULL, capture_output=True, text=True
        )
        assert done.returncode == 0, f"{argv}: {done.stdout}{done.stderr}"
        return done.stdout

    return run


def on_a_terminal(*argv, cwd, env=peer_environment):
    def run():
        screen, terminal = os.openpty()
        with open(screen), open(terminal) as streams:
            subprocess.run(argv, cwd=cwd, env=env, stdin=streams, stdout=streams, stderr=streams, check=True)

    return run


def timed(work):
    def measure():
        time.sleep(0.1)  # What the one before left to do in the background is not this one's cost.
        start = time.perf_counter()
        work()
        return (time.perf_counter() - start) * 1000

    return measure


def interleaved(rounds, **contenders):
    samples = [{name: measure() for name, measure in contenders.items()} for _ in range(rounds + 1)]
    return {name: statistics.median(each[name] for each in samples[1:]) for name in contenders}


def report(title, figures, peer, target):
    shown = ", ".join(f"{name} {figure:,.{3 if figure < 10 else 0}f}" for name, figure in figures.items())
    print(f"{title}: {shown}; {figures['ocomb'] / figures[peer]:.3f} x {peer} (target {target})", flush=True)


def new_hive(stack, files=0):
    project = make_project(scratch / f"project-{os.urandom(2).hex()}")
    for number in range(files):
        (project / f"part{number // 100}").mkdir(exist_ok=True)
        (project / f"part{number // 100}/{number}.py").write_text(f"value = {number}\n")
    git(project, "add", "-A")
    git(project, "-c", "gc.auto=0", "commit", "-qm", "Fill", "--allow-empty")
    hive = Hive(project)
    hive.ocomb("hive", "init", hive.name, "--honey", project)
    stack.callback(hive.ocomb, "hive", "remove", hive.name, "--yes")
    return hive


def ocomb(hive, *argv):
    return command("ocomb", *argv, cwd=hive.honey, env=hive.env)


def cycles(stack):
    native = next(TOOLS.glob("agents/**/vendor/*/bin/codex"))
    for files in (0, 20_000):
        hive = new_hive(stack, files)
        del hive.env["OCOMB_HIVE"]  # It is found by the folder, as a person's is.
        client, quiet = Client(Layout(hive.root)), os.open(os.devnull, os.O_RDWR)
        sandbox = ("sandbox", "-P", ":workspace", "--", "true")

        def through_the_bus(client=client, quiet=quiet):
            ours, theirs = socket.socketpair()
            with ours, theirs:
                cycle = client.call("Run", [b"true"], {}, quiet, quiet, quiet, theirs)
                assert client.call("Wait", cycle)["status"] == "done"

        figures = interleaved(
            30, ocomb=timed(through_the_bus), codex=timed(command(native, *sandbox, cwd=hive.honey))
        )
        report(f"A cycle through D-Bus, {files:,} files, ms", figures, "codex", 0.5)
        figures = interleaved(
            20,
            ocomb=timed(ocomb(hive, "run", "--", "true")),
            codex=timed(command("codex", *sandbox, cwd=hive.honey)),
            srt=timed(command("srt", "true", cwd=hive.honey)),
            python=timed(command(sys.executable, "-c", "pass")),
            click=timed(command(sys.executable, "-c", "import click")),
        )
        report(f"ocomb run -- true, {files:,} files, ms", figures, "codex", 0.5)
        figures = interleaved(
            20,
            ocomb=timed(on_a_terminal("ocomb", "run", "--", "true", cwd=hive.honey, env=hive.env)),
            codex=timed(on_a_terminal("codex", *sandbox, cwd=hive.honey)),
        )
        report("The same on a terminal, ms", figures, "codex", 0.5)


def serve(listener):
    """Each client says how many bytes it wants."""
    block = memoryview(bytes(1 << 20))
    while True:
        with listener.accept()[0] as client, suppress(OSError, ValueError):
            wanted = int(client.recv(20))
            while wanted:
                wanted -= client.send(block[:wanted])


def background(stack, *argv):
    quiet = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
    process = stack.enter_context(subprocess.Popen(argv, cwd=scratch, env=peer_environment, **quiet))
    stack.callback(process.kill)
    return process


def answers(port):
    with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
        return True


def family(pid):
    return [pid, *descendants(pid)]


def cpu_seconds(*pids):
    stats = (path.read_text() for pid in pids for path in Path(f"/proc/{pid}/task").glob("*/schedstat"))
    return sum(int(stat.split()[0]) for stat in stats) / 1e9


def cpu_during(pid, *works):
    """The seconds that `pid` spends in its own code, and in the kernel."""

    def ticks():
        return [int(each) for each in Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]]

    before = ticks()
    for work in works:
        work()
    return [(now - then) / os.sysconf("SC_CLK_TCK") for now, then in zip(ticks(), before, strict=True)]


def tunnels(stack):
    listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
    if not (server := os.fork()):
        serve(listener)
    stack.callback(os.kill, server, 9)
    hive, port = new_hive(stack), str(listener.getsockname()[1])
    (hive.honey / "tunnel.py").write_text(Path(__file__).with_name("tunnel.py").read_text())
    (scratch / "squid.conf").write_text(SQUID_SETTINGS)
    squid = background(stack, SQUID / "sbin/squid", "-N", "-f", scratch / "squid.conf")
    until(lambda: answers(3128))

    def clients(kind):
        argv = ("/usr/bin/python3", "tunnel.py", port, kind)
        return {
            "ocomb": ocomb(hive, "run", "--net", f"localhost:{port}", "--", *argv),
            "codex": command("codex", "sandbox", "-P", "proxied", "--", *argv, cwd=hive.honey),
            "squid": command(*argv, cwd=hive.honey, env={"http_proxy": "http://127.0.0.1:3128"}),
            "no proxy": command(*argv, "direct", cwd=hive.honey),
        }

    for kind, title, target in (("bulk", "Tunnel throughput, MiB/s", 2), ("many", "New tunnels a second", 4)):
        figures = interleaved(
            5, **{name: lambda run=run: float(run()) for name, run in clients(kind).items()}
        )
        report(title, figures, "codex", target)

    egress = subprocess.check_output(["systemctl", "--user", "show", "--value", "-pMainPID", "ocomb-egress"])
    proxies = {"ocomb": int(egress), "squid": squid.pid}

    def cpu_for_a_gib(name):
        return lambda: sum(cpu_during(proxies[name], clients("bulk")[name])) / 2

    figures = interleaved(5, **{name: cpu_for_a_gib(name) for name in proxies})
    report("Proxy CPU for each GiB, s", figures, "squid", 0.5)
    for name, pid in proxies.items():
        own, kernel = (each / 15_000 * 1e6 for each in cpu_during(pid, *[clients("many")[name]] * 10))
        print(f"Proxy CPU for each tunnel, {name}: {own:.0f} µs in its own code, {kernel:.0f} in the kernel")


def memory(pid):
    """PSS in MiB. ocomb's daemon hides that from its own user, so its RSS stands in, which is larger."""
    try:
        found = re.search(r"^Pss:\s*(\d+)", Path(f"/proc/{pid}/smaps_rollup").read_text(), re.M)
    except PermissionError:
        found = re.search(r"^VmRSS:\s*(\d+)", Path(f"/proc/{pid}/status").read_text(), re.M)
    return int(found[1]) / 1024


def daemons(stack):
    hive = new_hive(stack)
    for number in range(10):
        hive.add_shell_bee(f"bee-{number}", "--schedule", "0 0 1 7 *", "--mission", "true")
    (scratch / ".openclaw").mkdir()
    gateway = {
        "mode": "local",
        "bind": "loopback",
        "port": 18789,
        "auth": {"mode": "token", "token": "dummy"},
    }
    (scratch / ".openclaw/openclaw.json").write_text(json.dumps({"gateway": gateway}))
    claw = stack.enter_context(ExitStack())

    def start_openclaw():
        claw.process = background(claw, "openclaw", "gateway", "run")
        claw.callback(signal_all, claw.process.pid, signal.SIGKILL)
        until(lambda: answers(18789), 300)

    def restarted(stop, start):
        return lambda: (stop(), timed(start)())[1]

    figures = interleaved(
        3,
        ocomb=restarted(
            ocomb(hive, "awake", "stop"), command("systemctl", "--user", "start", hive.unit, env=hive.env)
        ),
        openclaw=restarted(claw.close, start_openclaw),
    )
    report("Start to ready, ms", figures, "openclaw", 0.05)
    time.sleep(30)
    figures = interleaved(
        5, ocomb=timed(ocomb(hive, "awake", "status")), openclaw=timed(command("openclaw", "health"))
    )
    report("Status, ms", figures, "openclaw", 0.05)

    roots = {"ocomb": hive.pid(), "openclaw": claw.process.pid}
    for title in ("Idle memory, MiB", "Idle memory after a cycle, MiB"):
        report(title, {name: sum(map(memory, family(pid))) for name, pid in roots.items()}, "openclaw", 0.08)
        status = Path(f"/proc/{roots['ocomb']}/status").read_text()
        own, mapped = (int(re.search(rf"Rss{kind}:\s*(\d+)", status)[1]) >> 10 for kind in ("Anon", "File"))
        print(f"Of that, the daemon's own data: {own}; the code of Python and its libraries: {mapped}")
        hive.ask("bee-0", "touch file")
        time.sleep(15)
    before = {name: cpu_seconds(*family(pid)) for name, pid in roots.items()}
    time.sleep(IDLE_SECONDS)
    shares = {
        name: (cpu_seconds(*family(pid)) - before[name]) / IDLE_SECONDS * 100 for name, pid in roots.items()
    }
    report("Idle CPU, %", shares, "openclaw", "under 0.05%")
    print(command(sys.executable, Path(__file__).with_name("gateway.py"), env=os.environ)(), end="")


def prepare_codex():
    (scratch / ".codex").mkdir()
    (scratch / ".codex/config.toml").write_text('default_permissions = ":workspace"' + CODEX_SETTINGS)
    # Codex masks its own folder under every name that /tmp has, and the rig's /tmp has a second one.
    for alias in re.findall(r"^\S+ \S+ \S+ (\S+) /tmp ", Path("/proc/self/mountinfo").read_text(), re.M):
        Path(alias, f"codex-daemon-{os.getuid()}").mkdir(0o700, parents=True, exist_ok=True)


if __name__ == "__main__":
    prepare_codex()
    measures = {"cycles": cycles, "tunnels": tunnels, "daemons": daemons}
    for name in sys.argv[1:] or measures:
        with ExitStack() as stack:
            measures[name](stack)
