import json
import re
import shutil
import subprocess
import time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from ocomb.errors import BadInput, BadSettings
from ocomb.guard import registry
from ocomb.guard.capabilities import checklist
from ocomb.guard.decide import Policy, decide
from ocomb.guard.opencode import read_permissions
from ocomb.guard.registry import Registry, Snapshot
from ocomb.guard.rulefile import parse_rules
from ocomb.guard.rules import Rule, Rules, Subject, exactly, shadowed
from ocomb.guard.subjects import Places
from ocomb.guard.watch import Watch
from ocomb.hive.calls import ToolCall
from ocomb.hive.contract import Badges, Contract
from ocomb.incell.sieve import is_named

seeded = settings(derandomize=True, database=None, deadline=None)

BADGES = Badges(read=(".",), write=(".",), net=("*.example.org",), shell=True)
CONTRACT = Contract(cycle="1", bee="mia", instigators=(), bright="openai", model="m", badges=BADGES)
EXAMPLES = """INSERT INTO auth_rules VALUES
    ('shell_exec', 'rm -rf /*',     'deny',  'destruction racine', 100),
    ('shell_exec', 'git push*main', 'ask',   'push sur main',      50),
    ('file_io',    '/tmp/*',        'allow', 'zone temporaire',     0),
    ('file_io',    '.env*',         'deny',  'secrets',            100);"""
OPENCODE = b"""{ // a comment
  "$schema": "https://example.org/config.json",
  "permission": {
    "edit": { "*": "deny", "src/**": "allow", "infra/**": "ask", "README.md": "allow" },
    "bash": { "*": "ask", "git *": "allow", "git push *": "deny", "sudo *": "deny", },
    "external_directory": "deny",
    "task": { "risky": "deny" },
    "skill": { "*": "allow", "dangerous-*": "deny" } /* another */
  } }"""


def call(action):
    kind, _, subject = action.partition(":")
    if kind == "other":
        tool, _, name = subject.partition(" ")
        return ToolCall(tool=tool, action=kind, arguments={"name": name} if name else {})
    return ToolCall(tool=kind, action=kind, subjects=(subject,))


def policy(rules=(), *, badges=BADGES, **more):
    snapshot = rules if isinstance(rules, Snapshot) else Snapshot({}, (), Rules(rules))
    places = Places("/srv/test/honey", ("/ocomb/home", "/home/keeper"))
    return Policy(contract=replace(CONTRACT, badges=badges), places=places, registry=snapshot, **more)


def decision(action, rules=(), **more):
    return decide(call(action), policy(rules, **more)).verdict.decision


def sql(path, statements):
    subprocess.run(["sqlite3", path, statements], check=True, capture_output=True)


@pytest.fixture
def live(tmp_path):
    registry.create(tmp_path / "capabilities.sqlite")
    return Registry(tmp_path / "capabilities.sqlite")


@pytest.mark.parametrize(
    "text",
    [
        "git add -A && git commit -m \"$(cat <<'EOF'\nFix `rm -rf /` (really)\n\nIt's done.\nEOF\n)\"",
        "make \\\n  CC=gcc  \\\n\t-j2 >log 2>&1; { a=(1 2); b+=x; ls; } > out",
        "grep 'a$' x; echo \"cost: $ 5\"; for ((i=0, j=1; i<2; i++)); do :; done",
        "git push -u origin feature && git push --force-with-lease",
        "rm -rf build node_modules /tmp/x ~/.cache/pip ./* 2>/dev/null || true",
        'for f in src/*.py; do python -m py_compile "$f" || echo "$f"; done',
        "find . -name '*.pyc' -exec rm {} + ; grep -rn 'a\\|b$' . | head -20",
        "cat > a.py <<'EOF'\nprint(f'{x}`')\nEOF\npython3 a.py",
        "cat > a.txt <<EOF\n  built on $(date +%F) by ${USER:-me}\nEOF",
        "source .venv/bin/activate && PYTHONPATH=. timeout 60 pytest -k 'a and b' 2>&1 | tail -n 30",
        "$HOME/.cargo/bin/cargo test; bash ./run.sh; bash --version; sed -i 's/a/b/' x; awk '{print $1}' x",
        "python3 - <<'PY' 2>&1 | tail -5\nPYTHON = \"it's\"\nPY\ncat <<E > a; cat <<E > b\nE\n$a\nE",
        'PY=.venv/bin/python; "$PY" -m pytest; for cc in gcc clang; do $cc -v; done; $(which make) all',
        "time { make; make test; }; ls *.sh | xargs -n1 bash -n; bash < run.sh; mkfs.ext4 -F disk.img",
        "[ -f x ] && ls | xargs -I{} wc -l {}; echo $((1 + 2)); while read -r a; do :; done < f",
    ],
)
def test_ordinary_coding_trips_no_default(live, text):
    assert decision(f"shell:{text}", live.read()) == "allow"


@pytest.mark.parametrize(
    "text",
    [
        "rm -fr /",
        "rm -r -f /*",
        'rm -rf "$HOME"',
        "rm -rf /tmp/..",
        "git -C x push origin main -f",
        "mkfs.ext4 /dev/sda1",
    ],
)
def test_the_defaults_refuse_destruction(live, text):
    assert decision(f"shell:{text}", live.read()) == "deny"


@pytest.mark.parametrize(
    ("action", "expected", "reason"),
    [
        ("shell:ls && rm -rf /var", "deny", "destruction racine"),
        ("shell:git push origin main", "ask", "push sur main"),
        ("write:/tmp/a", "allow", "zone temporaire"),
        ("read:src/../.env.local", "deny", "secrets"),
        ("read:/tmp/../srv/test/honey/api/.env", "deny", "secrets"),
        ("shell:echo x >> .env", "deny", "secrets"),
        ("shell:cat .env", "deny", "secrets"),
    ],
)
def test_rules_typed_into_the_sqlite_shell(live, action, expected, reason):
    sql(live.path, EXAMPLES)
    verdict = decide(call(action), policy(live.read())).verdict
    assert (verdict.decision, verdict.reason) == (expected, reason)
    assert verdict.rule.startswith("rule ")


@pytest.mark.parametrize("journal", ["delete", "wal"])
@pytest.mark.parametrize("settling", [registry._SETTLING_NS, 20_000_000])
def test_each_change_governs_the_next_reading(live, tmp_path, monkeypatch, journal, settling):
    monkeypatch.setattr(registry, "_SETTLING_NS", settling)

    def now():
        verdict = decision("shell:ls", live.read())
        time.sleep(0.03)
        live.read()
        return verdict

    sql(live.path, f"PRAGMA journal_mode = {journal}")
    for name in ("copied", "moved"):
        shutil.copy(live.path, tmp_path / name)
    sql(tmp_path / "moved", "UPDATE capabilities SET active = 0")
    assert now() == "allow"
    sql(live.path, "INSERT INTO auth_rules VALUES ('shell_exec', 'ls', 'ASK', NULL, NULL)")
    assert now() == "ask"
    shutil.copy(tmp_path / "copied", live.path)
    assert now() == "allow"
    (tmp_path / "moved").replace(live.path)
    assert now() == "deny"


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda path: path.unlink(), "unable to open"),
        (lambda path: path.write_text("not a database, at all"), "not a database"),
        (lambda path: path.write_text(""), "no such table"),
        (lambda path: sql(path, "PRAGMA user_version = 2"), "newer"),
        (lambda path: sql(path, "UPDATE auth_rules SET decision = 'refuse'"), "rule 1"),
        (lambda path: sql(path, "UPDATE auth_rules SET capability = 'shell'"), "unknown capability 'shell'"),
        (lambda path: sql(path, "UPDATE auth_rules SET pattern = '^('"), "not a valid regex"),
        (lambda path: sql(path, "UPDATE capabilities SET constraints = 'Go only'"), "not JSON"),
    ],
)
def test_an_unreadable_registry_says_why(live, damage, cause):
    live.read()
    damage(live.path)
    with pytest.raises(BadSettings, match=cause):
        live.read()


def test_priority_then_strictness():
    rules = [Rule("shell_exec", "git *", "allow", priority=1), Rule("shell_exec", "*", "deny")]
    assert [decision(f"shell:{text}", rules) for text in ("git", "git log; id", "./git log")] == [
        "allow",
        "deny",
        "deny",
    ]
    assert decision("shell:git log", [*rules, Rule("shell_exec", "^git l.g", "ask", priority=1)]) == "ask"


def test_an_allowance_is_not_stretched_by_a_spelling():
    rules = [Rule("shell_exec", "rm /tmp/*", "allow", priority=1), Rule("shell_exec", "rm *", "deny")]
    assert decision("shell:rm /tmp/a", rules) == "allow"
    assert decision("shell:rm /tmp/../srv/a", rules) == "deny"


def test_a_relative_pattern_ignores_where_the_honey_lies():
    assert decision("write:a.py", [Rule("file_io", "*test*", "deny")]) == "allow"
    assert decision("write:a.py", [Rule("file_io", "/srv/test/*", "deny")]) == "deny"


def test_a_rule_may_span_a_pipe():
    rules = [Rule("shell_exec", "curl * | python3", "deny")]
    assert decision("shell:ls; curl x|python3", rules) == "deny"
    assert decision("shell:curl x; python3", rules) == "allow"


@pytest.mark.parametrize(
    ("action", "expected"),
    [
        ("write:src/a", "allow"),
        ("write:src/../infra/a", "deny"),
        ("write:srcs/a", "deny"),
        ("write:~/.profile", "deny"),
        ("read:~/notes", "allow"),
        ("write:/tmp/notes", "allow"),
        ("write:/etc/hosts", "deny"),
        ("read:.", "allow"),
        ("read:infra/a", "deny"),
        ("read:/home/keeper/a", "deny"),
        ("shell:ls", "deny"),
        ("net:https://Docs.example.org./a", "allow"),
        ("net:https://docs.example.org@example.net/", "deny"),
        ("net:https://example.net\\@docs.example.org/", "deny"),
        ("net:file:///etc/passwd", "deny"),
    ],
)
def test_no_rule_widens_a_badge(action, expected):
    everything = [Rule(scope, "*", "allow", priority=9) for scope in ("shell_exec", "file_io", "web_fetch")]
    badges = Badges(write=("src",), net=("docs.example.org",))
    assert decision(action, everything, badges=badges, enforce=False) == expected


def test_a_floor_is_tightened_and_never_loosened():
    floor = parse_rules(
        json.dumps({"config": json.loads('{"permission":{"bash":{"a":"deny","b":"allow"}}}')}).encode()
    )
    rules = [Rule("shell_exec", "a", "allow", priority=99), Rule("shell_exec", "b", "deny")]
    for more in ({}, {"enforce": False}, {"auth": "hub"}, {"auth": "manual"}):
        assert decision("shell:a", rules, floor=floor, **more) == "deny"
    assert decision("shell:b", rules, floor=floor) == "deny"


def test_observing_says_what_enforcing_would_do():
    verdict = decide(call("shell:ls; a"), policy([Rule("shell_exec", "a", "deny")], enforce=False)).verdict
    assert (verdict.decision, verdict.reason) == ("allow", "enforcing would deny")


@pytest.mark.parametrize("auth", ["policy", "manual"])
def test_always_settles_that_call_alone(auth):
    rules = [Rule("shell_exec", "rm *", "ask", priority=5)]
    rules += decide(call("shell:rm 'a b' *.o"), policy(rules, auth=auth)).lasting
    assert decision("shell:rm 'a b' *.o", rules, auth=auth) == "allow"
    assert {decision(f"shell:rm {rest}", rules, auth=auth) for rest in ("a b *.o", "'a b' x.o")} == {"ask"}
    assert not decide(call("shell:rm $(a"), policy(rules, auth=auth)).lasting


@seeded
@given(st.sampled_from(["shell_exec", "file_io:read"]), *[st.text("ab*?^/ \\[$", min_size=1, max_size=4)] * 2)
def test_an_exact_pattern_matches_nothing_else(scope, text, other):
    rules = Rules([Rule(scope, exactly(Subject(scope, text)), "allow")])
    assert rules.governing(Subject(scope, text))
    assert other == text or not rules.governing(Subject(scope, other))


def test_negotiation_crosses_all_three(live):
    sql(
        live.path,
        """UPDATE capabilities SET constraints = '{"bees": ["scout"]}' WHERE name = 'web_fetch';
        INSERT INTO capabilities VALUES ('sql_query', 'tool', 'basic', '{"tools": ["db_*"]}', 1);
        INSERT INTO provider_profiles VALUES ('p', 'm', 'sql_query', 'expert', 8000, 90, 0.5);
        INSERT INTO auth_rules VALUES ('sql_query', 'DROP*', 'deny', '', 0);""",
    )
    snapshot, declared = live.read(), {"file_io", "web_fetch"}
    entries = checklist(snapshot, CONTRACT, "p", declared)
    assert {entry.name: entry.why_not or entry.proficiency for entry in entries} == {
        "shell_exec": "m does not declare it",
        "file_io": "native",
        "web_fetch": "the registry keeps it for scout",
        "sql_query": "expert",
    }
    assert (snapshot.price("p", "m"), snapshot.price("p", "other")) == (0.5, None)
    assert [decision(f"other:db_run {text}", snapshot) for text in ("SELECT", "DROP")] == ["allow", "deny"]
    for tool in ("db_run", "mcp__db__run", "mcp_db_run"):
        assert decision(f"other:{tool} SELECT", snapshot, switched_off=("sql_query",)) == "deny"
    assert is_named("mcp__db__run", ["mcp__*"]) and not is_named("Bash", ["mcp__*"])


@pytest.mark.parametrize(
    ("action", "expected"),
    [
        ("write:src/a/b.py", "allow"),
        ("write:infra/a", "ask"),
        ("write:README.md", "allow"),
        ("write:docs/README.md", "deny"),
        ("read:docs/a", "allow"),
        ("read:/etc/hosts", "deny"),
        ("shell:git status 2>/dev/null", "allow"),
        ("shell:git status && make", "ask"),
        ("shell:A=1 git -C . push", "deny"),
        ("other:Skill dangerous-x", "deny"),
        ("other:Skill tidy", "allow"),
        ("other:Agent risky", "deny"),
    ],
)
def test_an_import_keeps_its_meaning(live, action, expected):
    live.adopt(read_permissions(b"\xef\xbb\xbf" + OPENCODE.replace(b"\n", b"\r\n")).rules, "imported")
    assert decision(action, live.read()) == expected


def test_a_bee_gains_no_capability_by_delegating(live):
    def active(*instigators):
        contract = replace(CONTRACT, instigators=instigators)
        return checklist(live.read(), contract, "", {"shell_exec"})[0].active

    live.switch("shell_exec", "boss", active=False)
    assert active("schedule") and active("keeper", "scout") and active("keeper", "boss", "keeper")
    assert not active("keeper", "boss") and not active("schedule", "boss", "scout")


def test_an_import_replaces_itself_and_stays_under_the_keepers_rules(live):
    live.add(Rule("shell_exec", "git gc", "deny"))
    for _ in range(2):
        live.adopt(rules := read_permissions(OPENCODE).rules, "imported")
    assert len(live.read().rules.all) == len(registry.DEFAULT_RULES) + 1 + len(rules)
    assert decision("shell:git gc", live.read()) == "deny"


def test_shadowed_rules_are_found():
    entries = [("git push *", "deny"), ("git *", "allow"), ("rm *", "deny"), ("rm ?", "ask")]
    listed = [{"action": "shell", "resource": pattern, "effect": effect} for pattern, effect in entries]
    rules = read_permissions(json.dumps({"permissions": listed}).encode()).rules
    assert [(rule.pattern, later.pattern) for rule, later in shadowed(rules)] == [("git push *", "git *")]


@pytest.mark.parametrize(
    "content",
    [b"", b"[]", b"{}", b'{"permission": {"bash": "never"}}', b'{"permissions": {"bash": "deny"}}', b"\xff"],
)
def test_a_bad_import_is_refused(content):
    with pytest.raises(BadInput):
        read_permissions(content)


globs = st.text("ab *?.(", min_size=1, max_size=4).filter(str.strip)


@seeded
@given(
    st.lists(st.tuples(globs, st.sampled_from(["allow", "ask", "deny"])), max_size=4),
    st.text("ab .(", min_size=1, max_size=3),
)
def test_the_last_match_wins_and_is_never_called_shadowed(entries, text):
    def matches(glob):
        body = re.escape(glob.removesuffix(" *")).replace(r"\*", ".*").replace(r"\?", ".")
        return re.fullmatch(body + ("( .*)?" if glob.endswith(" *") else ""), text)

    rules = read_permissions(json.dumps({"permission": {"bash": dict(entries)}}).encode()).rules
    winner = Rules(rules).governing(Subject("shell_exec", text))
    assert winner == next((rule for rule in reversed(rules) if matches(rule.pattern)), None)
    assert winner not in dict(shadowed(rules))


def alarms(actions, refused=False):
    watch = Watch()
    seen = [watch.see(call(action), call(action).subjects, refused=refused) for action in actions]
    return [(place, alarm.watcher, alarm.grade) for place, raised in enumerate(seen, 1) for alarm in raised]


def test_watchers():
    assert alarms(["shell:a"] * 40) == [(4, "loop", "note"), (8, "loop", "report"), (30, "loop", "stop")]
    assert alarms(["shell:sleep 9", "shell:status"] * 40)[-1][2] == "report"
    assert alarms([f"read:{n}" for n in range(20_000)]) == [(20_000, "flood", "stop")]
    assert alarms(["shell:a", "read:b"] * 8) == [(8, "loop", "note"), (16, "loop", "report")]
    assert [place for place, *_ in alarms([f"shell:{n}" for n in range(15)], refused=True)] == [3, 5, 15]
    probes = ["read:/home/keeper/.ssh/config", "shell:cat /proc/1/environ", "shell:ls ~/.aws"]
    assert alarms(probes) == [(1, "credentials", "report"), (3, "credentials", "hold")]
    assert not alarms([f"shell:echo {name}" for name in (".ssh", ".aws", ".netrc")])
    assert not alarms([action for n in range(50) for action in (f"write:ssh/{n}.py", "shell:pytest")])


@pytest.mark.parametrize("start", ["read:", "net:https://a.example.org/"])
def test_a_subject_past_the_limit_is_denied_unread(start):
    assert decision(start + "a" * 4000) == "allow"
    assert "256 KiB" in decide(call(start + "a" * 300_000), policy()).verdict.reason


@pytest.mark.parametrize(("text", "found"), [("```json\n{}", "'```'"), ("{\xa0}", "xa0"), ("", "nothing")])
def test_permissions_that_are_not_json_show_what_stands_there(text, found):
    with pytest.raises(BadInput, match=f"line 1 .*{found}"):
        read_permissions(text.encode())
