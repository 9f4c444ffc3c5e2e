"""Through the installed command: secrets stay out of cells, and budgets hold."""

import sqlite3
import subprocess
from asyncio import to_thread
from base64 import b64encode
from contextlib import closing

import pytest
from aiohttp import web
from hives import KEY, until
from scripted import shell

ASK = """curl -s -d '{"model": "m", "messages": []}' http://127.0.0.1:18803/models/openai/chat/completions"""


def add_service(hive, upstream, **settings):
    hive.configure(services={"forge": {"url": upstream.url, "secret": "forge", **settings}})
    hive.ocomb("propolis", "vault", "set", "forge", input=upstream.secret)


def records(hive):
    """All that the hive has written: its folder, its honey and the journal."""
    files = [path for top in (hive.root, hive.honey) for path in top.rglob("*")]
    kept = b"".join(path.read_bytes() for path in files if path.is_file() and not path.is_symlink())
    journal = subprocess.check_output(["journalctl", "--user", "--all", "--output=export"])
    assert hive.name.encode() in journal
    return kept + journal


def test_the_model_gets_the_key_and_the_cell_never_does(hive, model):
    hive.use_model(model)
    hive.ocomb("bee", "add", "mia", "--bright", "openai", "--model", "m")
    look = "cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline | tr '\\0' '\\n' >$HOME/seen; echo looked"
    model.says(shell(look), "done")
    asked = hive.ocomb("bee", "ask", "mia", "look around")

    assert [request.headers["authorization"] for request in model.requests] == [f"Bearer {KEY}"] * 2
    assert "OCOMB_BEE=mia" in (hive.root / ".home/mia/seen").read_text()
    assert KEY not in asked.stdout + asked.stderr
    assert KEY.encode() not in records(hive)
    assert hive.receipt()["usage"]["tokens"] == 220


@pytest.mark.parametrize("enclosure", ["bwrap", "none"])
async def test_a_service_is_signed_in_to_for_its_badge_alone(hive, upstream, enclosure):
    async def echo(request):
        return web.Response(text=request.headers["Authorization"])

    upstream.reply = echo
    add_service(hive, upstream)
    hive.configure(enclosure=enclosure)
    script = 'curl -s "$OCOMB_SERVICE_FORGE/me" | tee $HOME/me; curl -s -X DELETE "$OCOMB_SERVICE_FORGE/me"'
    granted = await to_thread(hive.sh, script, "--service", "forge")
    assert granted.stdout.startswith(f"Bearer {'*' * len(upstream.secret)}ocomb: DELETE is not among")
    refusal = "refused DELETE /services/forge/me: DELETE is not among the service's `methods`"
    for said in (granted.stderr, hive.ocomb("why", "last").stderr):
        assert refusal in said and "--net" not in said
    if enclosure == "bwrap":
        bare = await to_thread(hive.sh, "curl -s http://127.0.0.1:18803/services/forge/me")
        assert "contract has no service named forge" in bare.stdout
    assert [seen.headers["Authorization"] for seen in upstream.seen] == [f"Bearer {upstream.secret}"]
    assert upstream.secret.encode() not in records(hive)


async def test_the_hives_upstream_proxy_carries_a_service(hive, upstream):
    add_service(hive, upstream, url="http://forge.example.org")
    hive.configure(upstream_proxy=upstream.url)
    await to_thread(hive.sh, 'curl -fs "$OCOMB_SERVICE_FORGE/me"', "--service", "forge")
    assert [seen.target for seen in upstream.seen] == ["http://forge.example.org/me"]


async def test_git_clones_through_a_service_and_pushes_only_once_allowed(hive, forge):
    script = """
        git clone -q "$OCOMB_SERVICE_FORGE/project.git" /tmp/clone && cd /tmp/clone && cat README
        git commit -q --allow-empty -m pushed && git push
    """
    add_service(hive, forge, user="bot")
    refused = await to_thread(hive.sh, script, "--service", "forge", check=False)
    assert (refused.stdout, forge.subjects()) == ("from the forge\n", ["first"])
    assert "does not allow pushing" in refused.stderr

    add_service(hive, forge, user="bot", push=True)
    await to_thread(hive.sh, script, "--service", "forge")
    assert forge.subjects() == ["pushed", "first"]
    assert b64encode(f"bot:{forge.secret}".encode()) not in records(hive)


def test_a_days_budget_survives_a_killed_daemon(hive, model):
    hive.use_model(model)
    hive.ocomb("bee", "add", "mia", "--bright", "openai", "--model", "m")
    hive.configure("mia", limits={"tokens_per_day": 300})
    model.says(*[shell(f"echo {turn} >turn") for turn in range(10)])
    hive.ask("mia", "go on and on")
    receipt = hive.receipt()
    assert (len(model.requests), receipt["usage"]["tokens"], receipt["harvest"]) == (3, 330, "held")
    assert "mia's budget for today is spent: 330 of 300 tokens" in receipt["error"]

    before = hive.pid()
    subprocess.run(["systemctl", "--user", "kill", "--signal=KILL", hive.unit], check=True)
    until(lambda: hive.ocomb("awake", "restart", check=False).returncode == 0)
    again = hive.ask("mia", "once more")
    assert (hive.pid() != before, again.returncode != 0, len(model.requests)) == (True, True, 3)
    assert "mia's budget for today is spent" in again.stderr


def test_the_hives_budget_in_money_covers_every_bee(hive, model):
    hive.use_model(model)
    hive.configure(budget={"cost_per_day": 2.0})
    with closing(sqlite3.connect(hive.root / "capabilities.sqlite", isolation_level=None)) as db:
        db.execute(
            "INSERT INTO provider_profiles (provider, model, capability, proficiency, cost_per_1k)"
            " SELECT 'openai', 'm', name, 'good', 10 FROM capabilities"
        )
    for bee in ("mia", "scout"):
        hive.add_shell_bee(bee, "--provider", "openai")
    hive.ask("mia", ASK)
    assert hive.receipt()["usage"]["cost"] == pytest.approx(1.1)
    hive.ask("scout", f"{ASK}; {ASK}")
    assert len(model.requests) == 2
    assert "the hive's budget for today is spent: a cost of 2.20 of 2.00" in hive.receipt()["error"]


@pytest.mark.slow
@pytest.mark.parametrize("bright", ["claude-code", "codex", "gemini", "opencode"])
def test_a_real_agent_keeps_its_tools_and_stops_at_its_budget(hive, model, bright):
    hive.use_model(model)
    hive.ocomb("bee", "add", "mia", "--bright", bright, *(["--model", "m"] if bright == "opencode" else []))
    hive.configure("mia", limits={"tokens_per_cycle": 200})
    model.says(*[shell(f"echo {turn} >>$HOME/turns") for turn in range(10)])
    hive.ask("mia", "go on and on")
    receipt = hive.receipt()
    assert "mia's budget for one cycle is spent" in receipt["error"]
    assert (len(model.requests), receipt["usage"]["tokens"]) == (2, 220)
    assert not [request for request in receipt["refused"] if "/models/" in request]
    assert (hive.root / ".home/mia/turns").read_text() == "0\n1\n"
