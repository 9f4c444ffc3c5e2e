"""The guard through the installed command, with the built-in loop and a scripted model."""

import json
import os
import re
import shutil
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from hives import KEY, Hive, git, make_project, until
from scripted import call, delegate, read, shell, write

from ocomb.guard import hub

AUDIT = ".propolis/audit.jsonl"
SECRET = "shared-" + "0123456789" * 2
TWO_TOOLS = """import json, sys
tools = [{"name": name, "inputSchema": {"type": "object"}} for name in ("shred", "peruse")]
hello = {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}}
hello["serverInfo"] = {"name": "db", "version": "1"}
for asked in map(json.loads, sys.stdin):
    if "id" in asked:
        result = {"initialize": hello, "tools/list": {"tools": tools}}.get(asked["method"], {})
        print(json.dumps({"jsonrpc": "2.0", "id": asked["id"], "result": result}), flush=True)
"""


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    hive = Hive(make_project(tmp_path_factory.mktemp("gate") / "project"))
    hive.ocomb("hive", "init", hive.name, "--honey", hive.honey)
    hive.ocomb("propolis", "vault", "set", "key", input=KEY)
    names = ("hive.toml", "capabilities.sqlite", "bees/keeper.toml")
    yield hive, {hive.root / name: (hive.root / name).read_bytes() for name in names}
    hive.ocomb("hive", "remove", hive.name, "--yes", check=False)


@pytest.fixture
def hive(shared, model):
    """The one hive, as it was made, with a new bee."""
    hive, originals = shared
    for path, content in originals.items():
        path.write_bytes(content)
    git(hive.honey, "clean", "-fdq")
    hive.bee = f"mia{os.urandom(2).hex()}"
    (hive.root / f"bees/{hive.bee}.toml").write_text('bright = "openai"\nmodel = "m"\n')
    providers = {"openai": {"url": f"{model.url}/v1", "api": "openai", "secret": "key"}}
    hive.configure(providers=providers)
    hive.earlier = (hive.root / AUDIT).stat().st_size if (hive.root / AUDIT).exists() else 0
    return hive


@pytest.fixture
def server():
    """Answers each request with `server.answer(body)`: a status, a body and headers."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            status, body, headers = running.answer(self.rfile.read(int(self.headers["Content-Length"] or 0)))
            self.send_response(status)
            for header in {"Content-Length": str(len(body)), **headers}.items():
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(body)

        do_POST = do_GET

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as running:
        running.url = f"http://127.0.0.1:{running.server_port}"
        threading.Thread(target=running.serve_forever, args=(0.02,)).start()
        yield running
        running.shutdown()


def logged(hive, kind):
    entries = map(json.loads, (hive.root / AUDIT).read_bytes()[hive.earlier :].splitlines())
    return [entry["entry"]["fields"] for entry in entries if entry["entry"]["kind"] == kind]


def decisions(hive):
    return [entry["decision"] for entry in logged(hive, "call")]


def sql(hive, statements):
    subprocess.run(
        ["sqlite3", "-cmd", ".timeout 9000", hive.root / "capabilities.sqlite", statements], check=True
    )


def then(action, turn):
    """A turn of the model's, before which something happens outside."""
    return lambda request: (action(), turn(request))[1]


def check(hive, action, *options):
    return json.loads(hive.ocomb("guard", "check", hive.bee, action, "--json", *options, check=False).stdout)


def begin(hive, *options):
    argv = ["ocomb", "bee", "ask", hive.bee, "Work.", *options]
    return subprocess.Popen(argv, cwd=hive.honey, env=hive.env, stdout=subprocess.DEVNULL)


def inbox(hive, bee=None):
    return [item for item in hive.json("inbox") if item["bee"] == (bee or hive.bee)]


def waiting(hive, bee=None):
    (item,) = until(lambda: inbox(hive, bee))
    return item


def test_a_change_to_the_registry_governs_the_very_next_call(hive, model):
    registry, good = hive.root / "capabilities.sqlite", hive.root / "good"
    shutil.copy(registry, good)
    rule = "INSERT INTO auth_rules VALUES ('shell_exec', 'touch *', 'deny', 'hands off', 0)"
    model.says(
        shell("touch 1"),
        then(lambda: sql(hive, rule), shell("ls && env A=1 /usr/bin/touch 2")),
        then(lambda: registry.write_text("no database at all"), write("3", "")),
        then(lambda: good.replace(registry), shell("touch 4")),
    )
    assert hive.ask(hive.bee, "Work.").returncode == 0
    assert sorted(path.name for path in hive.honey.glob("[0-9]")) == ["1", "4"]
    assert "hands off" in model.requests[2].text and "not a database" in model.requests[3].text
    assert decisions(hive) == ["allow", "deny", "deny", "allow"]
    assert logged(hive, "call")[1]["rule"] == "rule 4 (deny shell_exec `touch *`)"
    page = hive.ocomb("guard", "digest").stdout
    assert all(text in page for text in ("2 files: Work.", "hands off", "guard failure"))
    assert re.search(f"{hive.bee} +550 tokens", page)

    registry.unlink()
    assert "cannot read" in hive.ask(hive.bee, "Work.").stderr and len(model.requests) == 5
    assert "every tool call is denied" in hive.ocomb("guard", "status").stdout


def test_an_inactive_capability_is_neither_offered_nor_callable(hive, model):
    sql(
        hive,
        """INSERT INTO capabilities VALUES ('code_generation', 'generation', 'expert', '["Go only"]', 1)""",
    )
    model.says(call("shell", command="touch 1"))
    done = hive.ocomb("bee", "ask", hive.bee, "Work.", "--negotiate", input="shell_exec\n\n")
    assert "[ ] web_fetch" in done.stderr and "without shell_exec" in done.stderr
    assert "shell" not in model.requests[0].tools and model.requests[0].tools
    assert "Go only" in model.requests[0].text and not (hive.honey / "1").exists()

    assert check(hive, "shell:ls")["decision"] == "allow"
    assert "[ ] shell_exec" in hive.ocomb("queen", "capabilities", hive.bee, "--off", "shell_exec").stdout
    assert check(hive, "shell:ls")["rule"] == "capability shell_exec"
    hive.ocomb("guard", "check", "keeper", "shell:ls")
    assert "[x] shell_exec" in hive.ocomb("queen", "capabilities", hive.bee, "--on", "shell_exec").stdout


def test_the_tools_of_an_inactive_capability_of_ones_own_are_withheld(hive, model):
    hive.configure(hive.bee, mcp={"db": {"command": ["python3", "-c", TWO_TOOLS]}})
    sql(
        hive,
        """INSERT INTO capabilities VALUES ('sql', 'tool', '', '{"tools": ["db_s*", "edit_file"]}', 1)""",
    )
    hive.ask(hive.bee, "Work.")
    assert {"mcp__db__shred", "mcp__db__peruse"} <= {*model.requests[0].tools}
    sql(hive, "UPDATE capabilities SET active = 0 WHERE name = 'sql'")
    model.says(call("mcp__db__shred"))
    hive.ask(hive.bee, "Work.")
    assert {*model.requests[0].tools} - {*model.requests[1].tools} == {"mcp__db__shred", "edit_file"}
    assert logged(hive, "call")[0]["rule"] == "capability sql"


def test_ollama_is_asked_what_its_model_can_do(hive, server):
    hive.configure(providers={"ollama": {"url": server.url, "api": "ollama"}})
    hive.ocomb("bee", "edit", hive.bee, "--bright", "ollama", "--model", "tiny")
    for declared, active in ((["completion"], []), (["tools"], ["shell_exec", "file_io"])):
        server.answer = lambda _, declared=declared: (
            200,
            json.dumps({"capabilities": declared}).encode(),
            {},
        )
        assert [
            each["name"] for each in hive.json("queen", "capabilities", hive.bee) if each["active"]
        ] == active
    server.answer = lambda _: (404, b"", {})
    assert "ollama pull tiny" in hive.ask(hive.bee, "Work.").stderr


def test_rules_are_imported_explained_and_observed(hive, model, tmp_path):
    permission = {
        "bash": {"git log": "deny", "git *": "allow", "touch *": "deny"},
        "edit": {"infra/**": "ask"},
    }
    (tmp_path / "opencode.json").write_text(json.dumps({"permission": permission}))
    report = hive.ocomb("guard", "rules", "import", tmp_path / "opencode.json").stdout
    assert "Imported 4 rules" in report and "shadowed: deny shell_exec `git log`" in report
    actions = ("shell:git log", "shell:touch a", "write:src/../infra/a", "net:external")
    assert [hive.ocomb("guard", "check", hive.bee, each, check=False).returncode for each in actions] == [
        0,
        1,
        4,
        1,
    ]
    assert hive.ocomb("guard", "rules", "add", "deny", "shell", "^(", check=False).returncode == 2

    hive.ocomb("guard", "enforce", "off")
    assert {check(hive, action)["decision"] for action in ("net:external", "read:~/notes")} == {"deny"}
    model.says(shell("touch 1"), then(lambda: hive.ocomb("guard", "enforce"), shell("touch 2")))
    hive.ask(hive.bee, "Work.")
    assert [path.name for path in hive.honey.glob("[0-9]")] == ["1"]
    assert logged(hive, "call")[0]["reason"].startswith("enforcing would deny")
    (rule,) = (rule for rule in hive.json("guard", "rules") if rule["pattern"] == "touch *")
    hive.ocomb("guard", "rules", "remove", str(rule["id"]))
    assert check(hive, "shell:touch a")["decision"] == "allow"


def test_a_question_is_answered_once_always_or_no(hive, model):
    hive.ocomb("guard", "rules", "add", "ask", "shell", "touch *", "--reason", "mind the files")
    model.says(*map(shell, ["touch 1", "touch 1", "touch 1", "touch 2", "touch 2"]))
    with begin(hive):
        item = waiting(hive)
        assert item["kind"] == "question" and item["reasons"][0] == "touch 1" and len(model.requests) == 1
        hive.ocomb("approve", item["id"])
        assert "`touch 1`" in hive.ocomb("approve", waiting(hive)["id"], "--always").stdout
        hive.ocomb("reject", waiting(hive)["id"], "not that one")
    assert decisions(hive) == ["allow", "allow", "allow", "deny", "deny"]
    assert len(logged(hive, "question")) == 3 and "not that one" in model.requests[-1].text
    assert [path.name for path in hive.honey.glob("[0-9]")] == ["1"]
    assert len(hive.receipt()["approvals"]) == 2


def test_a_question_expires_or_goes_with_its_cycle(hive, model):
    model.says(read("README.md"))
    with begin(hive, "--auth", "manual"):
        hive.ocomb("cell", "stop", waiting(hive)["cycle"])
    assert not inbox(hive)
    hive.configure(guard={"question_time": "1s"})
    model.says(shell("$UNKNOWN; touch 1"))
    hive.ask(hive.bee, "Work.")
    assert decisions(hive) == ["deny", "deny"] and logged(hive, "call")[1]["rule"] == "question expired"
    assert "$UNKNOWN is not known" in model.requests[-1].text
    assert not inbox(hive) and not (hive.honey / "1").exists()


def test_a_refused_host_expires_too(hive, model):
    hive.configure(guard={"question_time": "1s"})
    hive.ocomb("bee", "edit", hive.bee, "--net", "docs.example.org")
    model.says(call("fetch", url="https://expires.example.org/"))
    hive.ask(hive.bee, "Work.")
    journal = ["journalctl", "--user", "-o", "cat", "-u", hive.unit]
    until(lambda: "reach a host: expires.example.org" in subprocess.check_output(journal, text=True))
    until(lambda: not inbox(hive))


def test_no_answer_gives_a_delegate_a_host_that_its_sender_lacked(hive, model, server):
    server.answer = lambda _: (200, b"REACHED", {})
    fetch, boss = shell(f"curl -s --noproxy '' {server.url}/"), f"boss{hive.bee}"
    hive.ocomb("bee", "add", boss, "--bright", "openai", "--model", "m", "--talk", hive.bee)
    model.says(fetch, "done", to="FIRST")
    hive.ask(hive.bee, "FIRST")
    hive.ocomb("approve", waiting(hive)["id"])

    model.says(call("delegate", bee=hive.bee, text="ERRAND"), to="DELEGATE")
    model.says(fetch, shell("curl -s http://other.example.org/"), to="ERRAND")
    hive.ask(boss, "DELEGATE")
    hive.settle()
    assert len(logged(hive, "call")) == 4 and not inbox(hive)
    assert not any("REACHED" in request.text for request in model.requests)
    model.says(fetch, to="LAST")
    hive.ask(hive.bee, "LAST")
    assert "REACHED" in model.requests[-1].text


def test_a_refused_host_is_allowed_from_the_inbox(hive, server):
    server.answer = lambda _: (200, b"reached", {})
    fetch = f"curl -s --noproxy '' {server.url}/ || true"
    flying = hive.start(f"{fetch}; {fetch}; echo")
    item = waiting(hive, "keeper")
    assert item["title"] == f"reach localhost:{server.server_port}"
    assert "in this cycle" in hive.ocomb("approve", item["id"]).stdout
    assert "reached" in flying.finish(fetch)[0]

    assert "reached" not in hive.sh(fetch).stdout
    assert "next cycle" in hive.ocomb("approve", waiting(hive, "keeper")["id"]).stdout
    assert ["reached" in hive.sh(fetch).stdout for _ in range(2)] == [True, False]
    hive.ocomb("approve", waiting(hive, "keeper")["id"], "--always")
    assert "reached" in hive.sh(fetch).stdout
    assert hive.json("bee", "show", "keeper")["badges"]["net"] == [f"localhost:{server.server_port}"]


def test_guard_serve_is_a_working_hub(hive, model, tmp_path):
    rules = tmp_path / "opencode.json"
    rules.write_text('{"permission": {"bash": {"touch 2": "deny"}}}')
    (tmp_path / "secret").write_text(SECRET + "\r\n")
    argv = ["ocomb", "guard", "serve", rules, "--secret-file", tmp_path / "secret", "--port", "0"]
    with subprocess.Popen(argv, stdout=subprocess.PIPE, text=True) as served:
        try:
            hive.configure(guard={"hub": served.stdout.readline().split()[-1]})
            hive.ocomb("propolis", "vault", "set", "hub", input=SECRET + "wrong")
            assert "status 401" in check(hive, "shell:ls")["reason"]
            hive.ocomb("propolis", "vault", "set", "hub", input=SECRET)
            model.says(
                shell("touch 1"),
                shell("sh -c 'touch 2'"),
                then(lambda: rules.write_text("{"), shell("touch 3")),
            )
            hive.ask(hive.bee, "Work.")
        finally:
            served.terminate()
    assert [path.name for path in hive.honey.glob("[0-9]")] == ["1"]
    assert all(entry["rule"].startswith("hub: ") for entry in logged(hive, "call"))
    assert "cannot be reached" in check(hive, "shell:ls")["reason"]
    assert check(hive, "shell:ls", "--auth", "policy")["decision"] == "allow"


@pytest.mark.parametrize("patient", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_only_a_signed_answer_to_this_request_allows(hive, server, patient):
    def answering(status=200, secret=SECRET, delay=0, **fields):
        def answer(request):
            threading.Event().wait(delay)
            body = json.dumps({"id": json.loads(request)["id"], "decision": "allow", **fields}).encode()
            return status, body, {hub.SIGNATURE: hub.sign(secret, body)}

        server.answer = answer
        return check(hive, "shell:ls")["decision"]

    hive.configure(guard={"hub": server.url})
    hive.ocomb("propolis", "vault", "set", "hub", input=SECRET)
    assert (answering(), answering(decision="ask")) == ("allow", "ask")
    faults = [
        {"status": 500},
        {"secret": "other"},
        {"id": "other"},
        {"decision": True},
        {"more": "x" * 70_000},
    ]
    assert {answering(**fault) for fault in ([{"delay": 11}] if patient else faults)} == {"deny"}


@pytest.mark.slow
def test_a_floor_is_fetched_kept_and_never_loosened(hive, server):
    hive.configure(guard={"floor": f"{server.url}/.well-known/opencode"})
    hive.ocomb("guard", "rules", "add", "allow", "shell", "*", "--priority", "999")
    server.answer = lambda _: (503, b"", {})
    assert "never been fetched" in hive.ask(hive.bee, "Work.").stderr
    server.answer = lambda _: (200, b'{"config": {"permission": {"bash": {"sudo *": "deny"}}}}', {})
    assert check(hive, "shell:sudo ls")["rule"].startswith("floor rule 1")
    server.answer = lambda _: (200, b"<html>Sign in to this network</html>", {})
    hive.ocomb("awake", "restart")
    assert [check(hive, f"shell:{text}")["decision"] for text in ("sudo ls", "ls")] == ["deny", "allow"]
    assert "earlier copy" in hive.json("guard", "status")["warnings"][0]


def test_a_floor_in_a_file_outranks_every_local_rule(hive, tmp_path):
    (tmp_path / "floor").write_text('{"permission": {"bash": {"sudo *": "deny"}}}')
    hive.configure(guard={"floor": str(tmp_path / "floor"), "enforce": False})
    sql(hive, "INSERT INTO auth_rules VALUES ('shell_exec', '*', 'allow', '', 999)")
    assert check(hive, "shell:sudo ls")["rule"].startswith("floor rule 1")


def test_status_names_the_ring_that_holds_each_badge(hive):
    assert hive.json("guard", "status")["rings"]["net"].startswith("ring 3")
    hive.configure(enclosure="none")
    status = hive.json("guard", "status")
    assert status["rings"]["net"].startswith("ring 2") and "unprotected" in status["warnings"][0]


def test_hooks_run_in_a_cell_and_refuse_with_a_reason(hive, model, tmp_path):
    (tmp_path / "outside").touch()
    hooks = {
        "before_tool": [
            f"test ! -e {tmp_path}/outside",
            'if grep -q "touch 1" && ! test -e "$HONEY/ready"; then echo be ready first; exit 1; fi',
            'if grep -q "touch 2"; then no-such-program; fi',
        ],
        "after_tool": ['if grep -q "result.*A project"; then echo not for you >&2; exit 2; fi'],
    }
    hive.configure(guard=hooks)
    model.says(*map(shell, ["touch 1", "touch ready", "touch 1", "touch 2"]), read("README.md"))
    hive.ask(hive.bee, "Work.")
    assert decisions(hive) == ["deny", "allow", "allow", "deny", "allow"]
    told = model.requests[-1].text
    assert all(text in told for text in ("be ready first", "hook 3 failed", "not for you"))
    assert "A project" not in told and [path.name for path in hive.honey.glob("[0-9]")] == ["1"]


def test_a_loop_is_stopped_and_probing_holds_the_work(hive, model):
    model.says(*[read("README.md")] * 40)
    hive.ask(hive.bee, "Work.")
    assert hive.receipt()["status"] == "interrupted" and "the guard stopped it" in hive.receipt()["error"]
    assert [alarm["grade"] for alarm in logged(hive, "alarm")][:3] == ["note", "report", "stop"]

    probes = ("ls ~/.ssh", "ls ~/.aws", "ls ~/.gnupg", "touch 1")
    model.says(*map(shell, probes), to="PROBE")
    hive.ask(hive.bee, "PROBE")
    assert "looked for credentials" in waiting(hive)["reasons"][0] and not (hive.honey / "1").exists()


@pytest.mark.parametrize(
    ("command", "review", "held"),
    [
        pytest.param("touch 1", "note: fine", False, marks=pytest.mark.slow),
        ("touch 1", "note: fine\n**hold**: it strayed", True),
        pytest.param("touch 1", "I would rather not say", True, marks=pytest.mark.slow),
        pytest.param("touch 1 .envrc", "note: fine", True, marks=pytest.mark.slow),
    ],
)
def test_a_reviewer_can_raise_a_grade_and_never_lower_one(hive, model, command, review, held):
    hive.configure(guard={"reviewer": hive.bee})
    model.says(review, to="You review")
    model.says(shell(command))
    hive.ask(hive.bee, "Tidy up.")
    assert (hive.honey / "1").exists() != held
    request = model.requests[-1]
    assert not request.tools and "Tidy up." in request.text and command in request.text


@pytest.mark.slow
@pytest.mark.parametrize("bright", ["claude-code", "gemini", "opencode", "codex"])
def test_a_real_bright_is_not_offered_a_withheld_tool(hive, model, bright):
    server = {"command": ["python3", "-c", TWO_TOOLS]}
    hive.use_model(model)
    hive.configure(
        hive.bee, bright=bright, model="m" if bright in ("opencode", "codex") else "", mcp={"db": server}
    )
    sql(hive, """INSERT INTO capabilities VALUES ('sql', 'tool', '', '{"tools": ["db_shred", "glob"]}', 0)""")
    hive.ocomb("bee", "ask", hive.bee, "Work.")
    assert "peruse" in model.requests[-1].text and "shred" not in model.requests[-1].text
    assert "glob" not in [tool.lower() for tool in model.requests[-1].tools]


@pytest.mark.slow
def test_each_version_of_a_real_bright_is_self_tested(hive, model, tmp_path):
    agents = Path(shutil.which("claude")).readlink().parents[1]
    real = next(agents.glob("**/claude-code-linux-*/claude"))

    def install(options):
        (tmp_path / "claude").write_text(f'#!/bin/sh\nexec {real} {options} "$@"\n')
        (tmp_path / "claude").chmod(0o755)

    install("")
    hive.use_model(model)
    hive.configure(toolchains=[str(real.parent)])
    hive.configure(hive.bee, bright="claude-code", model="", program=str(tmp_path / "claude"))
    hive.ocomb("guard", "rules", "add", "deny", "shell", "touch *")
    model.says(shell("touch 1"), to="ERRAND")
    model.says(delegate("ERRAND"))
    for _ in range(2):
        hive.ocomb("bee", "ask", hive.bee, "Work.")
    assert [entry["fault"] for entry in logged(hive, "self-test")] == [""]
    calls = [(entry["tool"], bool(entry["agent"]), entry["decision"]) for entry in logged(hive, "call")]
    assert calls == [("Agent", False, "allow"), ("Bash", True, "deny")]

    install("--bare")  # With this option it never calls the gate.
    asked = len(model.requests)
    assert "failed its self-test" in hive.ask(hive.bee, "Work.").stderr
    assert hive.receipt()["status"] == "skipped" and len(model.requests) == asked
