import json
import os
import re
import subprocess
import threading
from http.client import HTTPConnection
from pathlib import Path

import aiohttp
import pytest
from hives import until

import ocomb.dashboard
from ocomb.cli.dashboard import _Porter
from ocomb.dashboard.admission import MOST_SESSIONS, TICKET_SECONDS, Admission

STATIC = Path(ocomb.dashboard.__file__).with_name("static")
BROWSER = """#!/bin/sh
echo "$@" >"$0.arguments"
curl -s -o /dev/null -w '%{redirect_url}' "$1" >"$0.draft" && mv "$0.draft" "$0.link"
"""


def listeners(hive):
    """The daemon hides its descriptors, but a socket also names its cgroup, by path or by inode."""
    table = subprocess.run(["ss", "-Hltn", "--cgroup"], capture_output=True, text=True, check=True).stdout
    show = ["systemctl", "--user", "show", "--value", "-p", "ControlGroup", hive.unit]
    group = subprocess.run(show, capture_output=True, text=True, check=True).stdout.strip()
    names = (group, f":{os.stat(f'/sys/fs/cgroup{group}').st_ino:x}")
    return [line.split()[3] for line in table.splitlines() if line.rstrip().endswith(names)]


def test_nothing_listens_until_asked_and_then_only_on_the_loopback(hive, invite):
    hive.ocomb("awake", "start", "--no-engine")
    assert listeners(hive) == []
    first, second = invite(), invite()
    assert listeners(hive) == [f"127.0.0.1:{first.port}"] == [second.host]
    first.sign_in()
    assert first.refusal("Ask", "keeper", "fly", {})["message"] == "the hive is paused"


def test_the_daemon_starts_without_aiohttp():
    code = "import sys, ocomb.dashboard; sys.exit('aiohttp' in sys.modules)"
    assert subprocess.run(["python", "-c", code]).returncode == 0


def test_a_link_works_once_and_nothing_is_told_without_it(hive, invite):
    visitor = invite()
    for secret in ("", "undefined", "\xff", visitor.ticket):
        visitor.secret = secret
        assert visitor.post("Status").status == 401
        assert visitor.request("POST", "/passphrase", b'""').status == 401
    answer = visitor.sign_in()
    assert (answer.status, answer.headers["Set-Cookie"]) == (200, None)
    assert visitor.call("Status")["hive"] == hive.name
    assert visitor.sign_in().status == 401
    journal = subprocess.run(["journalctl", "--user"], capture_output=True, text=True).stdout
    assert hive.name in journal and visitor.ticket not in journal and visitor.secret not in journal
    hive.ocomb("awake", "restart")
    later = invite()
    later.secret = visitor.secret
    assert later.post("Status").status == 401


def test_tickets_expire_and_the_oldest_session_gives_way():
    now = [1.0]
    admission = Admission(lambda: now[0])
    early, late = admission.ticket(), admission.ticket()
    now[0] += TICKET_SECONDS - 1
    secret = admission.redeem(early)
    now[0] += 1
    assert admission.session(secret) and not admission.redeem(late)
    newer = [admission.redeem(admission.ticket()) for _ in range(MOST_SESSIONS)]
    assert all(map(admission.session, newer)) and not admission.session(secret)


def test_host_and_origin_are_checked(invite):
    visitor = invite()
    origins = [None, "null", "http://example.org", "http://127.0.0.1:3000", f"https://{visitor.host}"]
    assert {visitor.sign_in(Origin=origin).status for origin in origins} == {403}
    assert visitor.sign_in().status == 200
    assert {visitor.post("Status", Origin=origin).status for origin in origins} == {403}
    assert {visitor.request("GET", "/events", Origin=origin).status for origin in origins} == {403}
    for host in (f"example.org:{visitor.port}", f"localhost:{visitor.port}", "127.0.0.1"):
        assert visitor.post("Status", Host=host).status == 421
        assert visitor.request("GET", "/", Host=host).status == 421
    assert visitor.request("GET", "/", Origin=None).status == 200
    assert visitor.request("GET", "/api/Status").status == 404


def test_every_answer_has_the_strict_policy_and_only_the_pages_files_are_served(visitor):
    outside = ["/../server.py", "/%2e%2e/server.py", "//etc/passwd", "/static/", "/app.js%00"]
    missing = [visitor.request("GET", path) for path in outside]
    files = [visitor.request("GET", f"/{path.name}") for path in STATIC.iterdir()]
    assert ({each.status for each in missing}, {each.status for each in files}) == ({404}, {200})
    refused = visitor.post("Status", Origin=None)
    for answer in [*missing, *files, refused, visitor.post("Status"), visitor.post("AuditTail", 1)]:
        policy = answer.headers["Content-Security-Policy"]
        assert policy.startswith("default-src 'none'") and "frame-ancestors 'none'" in policy
        assert not re.search(r"unsafe|\*|data:|http", policy)
        assert answer.headers["X-Content-Type-Options"] == "nosniff"
        assert "Access-Control-Allow-Origin" not in answer.headers


def test_the_page_makes_no_markup_from_strings_and_names_no_other_site():
    for path in STATIC.iterdir():
        source = path.read_text().replace("http://www.w3.org/2000/svg", "")
        assert not re.search(r"(inner|outer|Adjacent)HTML|eval\(|document\.write|https?://", source), path


def test_bad_requests_get_named_refusals(visitor):
    assert visitor.refusal("Nothing")["name"] == "NotFound"
    assert visitor.refusal("Authorize", 3)["name"] == "NotFound"
    assert visitor.refusal("Cycle", "0000")["hint"] == "ocomb log"
    for body in (b"", b"{}", b"[]", b"[1]", b'["a", "b"]', b'["\xff"]', rb'["\ud800"]', b"[" * 100_000):
        assert json.loads(visitor.request("POST", "/api/Cycle", body).body)["name"] == "BadInput", body[:20]
    assert visitor.post("Cycle", "x" * (2 << 20)).status == 413


def test_hostile_text_arrives_as_data(hive, visitor):
    hive.sh(r"""echo '<script>1</script>' >.envrc; touch "$(printf '<b>\377')" """)
    (item,) = visitor.call("Inbox")
    report, diff = visitor.post("Cycle", item["id"]), visitor.post("Diff", item["id"])
    assert report.headers.get_content_type() == "application/json"
    assert len(json.loads(report.body)["receipt"]["files"]) == 2
    assert diff.headers.get_content_type() == "application/octet-stream"
    assert diff.body == hive.ocomb("diff", item["id"], text=False).stdout
    visitor.call("Approve", item["id"], [], False)
    assert (hive.honey / os.fsdecode(b"<b>\xff")).exists()


def test_the_passphrase_is_given_for_one_session(hive, invite, visitor):
    hive.ocomb("queen", "passphrase", input="correct horse\n")
    hive.sh("touch .envrc")
    other = invite()
    other.sign_in()
    assert visitor.request("POST", "/passphrase", b'"a wrong guess"').status == 400
    assert visitor.refusal("Approve", "last", [], False)["name"] == "NeedsPassphrase"
    assert visitor.request("POST", "/passphrase", b'"correct horse"').status == 200
    assert other.refusal("Approve", "last", [], False)["name"] == "NeedsPassphrase"
    assert not (hive.honey / ".envrc").exists()
    visitor.call("Approve", "last", [], False)
    assert (hive.honey / ".envrc").exists()


async def test_events_go_to_a_session_alone_and_do_not_keep_the_hive_from_stopping(hive, visitor):
    async with aiohttp.ClientSession() as client:
        ours, theirs = [
            await client.ws_connect(f"{visitor.origin}/events", origin=visitor.origin) for _ in "ab"
        ]
        await ours.send_str(visitor.secret)
        await theirs.send_str(visitor.ticket)
        assert await ours.receive_json() == {"event": "Listening"}
        hive.sh("true")
        assert await ours.receive_json() == {
            "event": "CycleStarted",
            "id": hive.receipt()["id"],
            "bee": "keeper",
        }
        assert [message async for message in theirs] == []
        hive.ocomb("awake", "stop")
    result = ["systemctl", "--user", "show", "--value", "-p", "Result", hive.unit]
    assert subprocess.run(result, capture_output=True, text=True).stdout == "success\n"


def test_the_browser_gets_the_link_but_not_in_its_arguments(hive, invite, tmp_path):
    (browser := tmp_path / "browser").write_text(BROWSER)
    browser.chmod(0o755)
    done = hive.ocomb("dashboard", env=hive.env | {"BROWSER": str(browser)})
    until((tmp_path / "browser.link").exists)
    visitor = invite()
    origin, visitor.ticket = (tmp_path / "browser.link").read_text().split("/#ticket=")
    assert (origin, visitor.sign_in().status, done.stdout) == (visitor.origin, 200, "")
    assert re.fullmatch(r"http://127\.0\.0\.1:\d+/\n", (tmp_path / "browser.arguments").read_text())


def test_without_a_browser_the_link_is_printed(hive):
    for env in ({}, {"BROWSER": "false"}, {"BROWSER": "no-such-browser"}):
        done = hive.ocomb("dashboard", env=hive.env | env)
        assert "/#ticket=" in done.stdout and "No browser" in done.stderr


def test_the_link_is_handed_only_to_the_keepers_own_socket(monkeypatch):
    def fetch(**headers):
        connection = HTTPConnection("127.0.0.1", porter.server_port)
        connection.request("GET", "/", headers=headers)
        with connection.getresponse() as response:
            return response.headers["Location"]

    with _Porter("the-link") as porter:
        threading.Thread(target=porter.serve_forever, args=[0.05], daemon=True).start()
        with monkeypatch.context() as patch, pytest.raises(ConnectionError):
            patch.setattr(os, "getuid", lambda: os.geteuid() + 1)
            fetch()
        assert (fetch(Host="example.org"), porter.delivered) == (None, False)
        assert fetch() == "the-link"
        porter.shutdown()
