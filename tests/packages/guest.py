"""The Debian package's life on one machine, over two boots. tests/packages/run starts it, as root."""

import hashlib
import json
import os
import pwd
import socket
import subprocess
import sys
import threading
import time
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

REBOOT = 133
PATH = "/usr/bin:/usr/sbin"
DEBIAN = int(Path("/etc/debian_version").read_text().partition(".")[0])


def run(*argv, check=True, **options):
    done = subprocess.run(argv, capture_output=True, text=True, stdin=subprocess.DEVNULL, **options)
    assert not check or done.returncode == 0, f"{argv}: {done.returncode}\n{done.stdout}{done.stderr}"
    return done


def until(condition):
    deadline = time.monotonic() + 600
    while not (result := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(1)
    return result


class Keeper:
    """A user with the hive `myhive`."""

    def __init__(self, name):
        user = pwd.getpwnam(name)
        self.home, self.runtime = Path(user.pw_dir), Path(f"/run/user/{user.pw_uid}")
        self.hive = self.home / ".home/myhive"
        self.honey = self.hive / "honey"
        env = {"PATH": PATH, "LANG": "C.UTF-8", "HOME": self.home, "XDG_RUNTIME_DIR": self.runtime}
        env["DBUS_SESSION_BUS_ADDRESS"] = f"unix:path={self.runtime}/bus"
        self.login = {"user": name, "group": user.pw_gid, "extra_groups": [], "env": env, "cwd": self.home}

    def ocomb(self, *arguments, check=True):
        return run("ocomb", *arguments, check=check, **self.login)

    def json(self, *arguments):
        return json.loads(self.ocomb(*arguments, "--json").stdout)

    def systemctl(self, *arguments):
        return run("systemctl", "--user", *arguments, **self.login).stdout.strip()

    def show(self, unit, name):
        return self.systemctl("show", "--value", f"--property={name}", unit)

    def fly(self, script, *options):
        """A cycle that has begun, and runs `script` when `land` is called."""
        argv = ["ocomb", "run", *options, "--", "sh", "-ec", f"echo ready; read go; {script}"]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        cycle = subprocess.Popen(argv, text=True, **pipes, **self.login)
        assert (said := cycle.stdout.readline()) == "ready\n", said + cycle.communicate("\n")[0]
        return cycle


def land(cycle):
    said = cycle.communicate("\n")[0]
    assert cycle.returncode == 0 and "landed" in said, said


def inhibitors():
    return [
        line for line in run("systemd-inhibit", "--list").stdout.splitlines() if line.startswith("ocomb ")
    ]


def step(function):
    started = time.monotonic()
    function()
    print(f"ok: {function.__name__.replace('_', ' ')} ({time.monotonic() - started:.0f} s)")


def an_install_enables_nothing():
    run("dpkg", "--install", "/job/files/ocomb.deb")
    assert not list(Path("/etc/systemd").rglob("ocomb*"))
    assert not desk.systemctl("list-units", "--no-legend", "ocomb*")
    assert Path("/etc/apparmor.d/ocomb").exists() == (DEBIAN >= 13)


def a_hive_runs_from_the_packaged_unit():
    desk.ocomb("hive", "init", "myhive", "--key-file", desk.home / "key")
    desk.systemctl("enable", "--now", "ocomb@myhive")
    assert desk.json("awake", "status")["state"] == "awake"
    desk.ocomb("setup")
    assert desk.show("ocomb@myhive", "FragmentPath").endswith("/lib/systemd/user/ocomb@.service")
    assert not (desk.home / ".local/share/systemd").exists()
    units = [unit.name.replace("@", "@myhive") for unit in Path("/usr/lib/systemd/user").glob("ocomb*")]
    assert not run("systemd-analyze", "--user", "--man=no", "verify", *units, **desk.login).stderr
    if DEBIAN >= 13:
        label = Path(f"/proc/{desk.show('ocomb@myhive', 'MainPID')}/attr/current").read_text()
        assert label.startswith("ocomb "), label


def the_port_starts_the_egress_service():
    assert desk.show("ocomb-egress.service", "ActiveState") == "inactive"
    with socket.create_connection(("127.0.0.1", 18802)) as proxy:
        proxy.sendall(b"CONNECT example.org:443 HTTP/1.1\r\nHost: example.org:443\r\n\r\n")
        assert (answer := proxy.recv(100)).startswith(b"HTTP/1.1 407"), answer
    assert desk.show("ocomb-egress.service", "ActiveState") == "active"


def limits_are_enforced():
    desk.ocomb("bee", "add", "small", "--bright", "command", "--command", "sh")
    with open(desk.hive / "bees/small.toml", "a") as settings:
        settings.write('\n[limits]\nmemory = "64M"\ncpu = "150%"\ntasks = 50\n')
    desk.ocomb("propolis", "seal", "--yes")
    fill = "dd if=/dev/zero of=/dev/null count=1 bs="
    ended = desk.ocomb(
        "run", "--bee", "small", "--", "sh", "-c", f"{fill}8M && echo fits && {fill}200M", check=False
    )
    assert ended.stdout == "fits\n" and ended.returncode and "memory" in ended.stderr, ended
    enforced = desk.json("log", "last")["receipt"]["enforced"]
    assert (enforced["memory"], enforced["cpu"], enforced["tasks"]) == (64 << 20, 150, 50), enforced


def a_flying_cycle_holds_off_idle_suspend():
    until(lambda: not inhibitors())
    cycle = desk.fly("touch awake")
    assert " idle " in until(inhibitors)[0]
    land(cycle)
    until(lambda: not inhibitors())


def a_second_user_runs_a_hive_at_the_same_time():
    run("useradd", "--create-home", "server")
    run("loginctl", "enable-linger", "server")
    server = Keeper("server")
    run("systemctl", "start", f"user@{server.runtime.name}")
    key = ["--systemd-creds"] if DEBIAN >= 13 else ["--key-file", server.home / "key"]
    # Under emulation, systemd-creds can take longer than ocomb waits for it.
    until(lambda: "gave no answer" not in server.ocomb("hive", "init", "myhive", *key, check=False).stderr)
    server.systemctl("enable", "--now", "ocomb@myhive")
    until(lambda: server.json("awake", "status")["state"] == "awake")
    assert server.show("ocomb-egress.socket", "ActiveState") == "failed"

    web = ThreadingHTTPServer(("127.0.0.1", 0), QuietFiles)
    threading.Thread(target=web.serve_forever, daemon=True).start()
    place = f"localhost:{web.server_port}"
    cycles = [each.fly(f"curl -fsSo page http://{place}/LICENSE", "--net", place) for each in (desk, server)]
    for keeper, cycle in zip((desk, server), cycles, strict=True):
        land(cycle)
        assert (keeper.honey / "page").read_text() == Path("LICENSE").read_text()

    mission = "cat /proc/sys/kernel/random/boot_id >boot"
    clock = ["--bright", "command", "--command", "sh", "--schedule", "every 1m", "--mission", mission]
    server.ocomb("bee", "add", "clock", *clock)


class QuietFiles(SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass


def an_upgrade_leaves_a_flying_cycle_and_its_hive_alone():
    before = desk.json("awake", "status")
    flying = desk.fly("touch during")
    run("dpkg", "--install", "/job/files/next.deb")
    land(flying)
    # The gateway's relay is first imported now.
    land(desk.fly("curl -sS -o /dev/null -w '%{http_code}' --noproxy '*' http://127.0.0.1:18803/ >after"))
    assert (desk.honey / "after").read_text().startswith("4")
    after = desk.json("awake", "status")
    assert (after["pid"], after["version"]) == (before["pid"], before["version"])
    assert desk.show("ocomb@myhive", "NeedDaemonReload") == "no"
    desk.ocomb("awake", "restart")
    assert desk.json("awake", "status")["version"] == "999"


def the_schedule_runs_with_nobody_logged_in():
    mark, boot = Keeper("server").honey / "boot", Path("/proc/sys/kernel/random/boot_id").read_text()
    until(lambda: mark.exists() and mark.read_text() == boot)


def a_purge_stops_the_hives_and_keeps_their_data():
    server = Keeper("server")

    def sums():
        files = [*desk.hive.rglob("*.toml*"), *desk.honey.iterdir(), *desk.hive.glob(".propolis/vault*")]
        return {file: hashlib.sha256(file.read_bytes()).digest() for file in files if file.is_file()}

    before, listed = sums(), run("dpkg", "--listfiles", "ocomb").stdout.splitlines()
    run("dpkg", "--purge", "ocomb")
    for keeper in (desk, server):
        assert not keeper.systemctl("list-units", "--no-legend", "--state=active", "ocomb*")
    assert not [
        path for path in (*listed, "/etc/apparmor.d/ocomb") if "comb" in path and os.path.lexists(path)
    ]
    assert sums() == before

    run("dpkg", "--install", "/job/files/next.deb")
    server.ocomb("propolis", "verify")
    assert {"clock", "keeper"} == {cycle["bee"] for cycle in server.json("log")}


os.environ["PATH"] = PATH
desk = Keeper("ocomb-test")
try:
    if os.environ["RIG_BOOT"] == "1":
        step(an_install_enables_nothing)
        step(a_hive_runs_from_the_packaged_unit)
        step(the_port_starts_the_egress_service)
        step(limits_are_enforced)
        step(a_flying_cycle_holds_off_idle_suspend)
        step(an_upgrade_leaves_a_flying_cycle_and_its_hive_alone)
        step(a_second_user_runs_a_hive_at_the_same_time)
        sys.exit(REBOOT)
    step(the_schedule_runs_with_nobody_logged_in)
    step(a_purge_stops_the_hives_and_keeps_their_data)
except Exception:
    print(run("journalctl", "--boot", "--lines=80").stdout)
    raise
