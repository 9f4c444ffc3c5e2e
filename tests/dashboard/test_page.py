import shlex
import subprocess
import threading
import tomllib
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import week
from browsers import ENTER, ESCAPE, RIGHT, TAB, DriverError, chromium
from hives import until
from scripted import shell

pytestmark = pytest.mark.slow

HOSTILE = "<img src=x onerror=alert(1)><script>alert(2)</script>\u202e\x1b[2J"
AS_SHOWN = r"<img src=x onerror=alert(1)><script>alert(2)</script>\u{202e}\x1b[2J"


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def page(browser, hive):
    browser.emulate()
    browser.open(link(hive))
    browser.find("h1", "Inbox")
    browser.errors()
    yield browser
    errors = browser.errors()
    browser.open("about:blank")
    assert [error for error in errors if "the server responded with a status of 40" not in error] == []


def link(hive):
    return hive.ocomb("dashboard", "--print").stdout.strip()


def go(page, section):
    page.click("aside a", section)
    page.find("aside a[aria-current]", section)


def test_a_new_hive_says_what_to_do_next(page):
    page.find(".empty", "Nothing waits for you")
    for section, words in [
        ("Bees", "ocomb bee add"),
        ("Cycles", "ocomb run -- bash"),
        ("Hosts", "No host was refused"),
        ("Spending", "Nothing spent"),
    ]:
        go(page, section)
        page.find("main", words)


def test_the_command_opens_it(page, hive, tmp_path):
    (opener := tmp_path / "opener").write_text('echo "$1" >"$0.draft"; mv "$0.draft" "$0.url"')
    page.run("sessionStorage.clear()")
    page.open("about:blank")
    with subprocess.Popen(["ocomb", "dashboard"], env=hive.env | {"BROWSER": f"sh {opener}"}) as command:
        until((tmp_path / "opener.url").exists)
        page.open((tmp_path / "opener.url").read_text().strip())
        page.find("h1", "Inbox")
    assert command.returncode == 0


def test_a_morning_after_a_week(page, hive, model):
    week.live(hive, model)
    page.find("aside .count", "3")
    page.find(".notice", ".github/workflows/test.yml")
    page.find(".line.minus", "from decimal import Decimal")
    page.click("button", "Approve")
    page.find("h2", "Reach docs.example.org:443")
    assert (hive.honey / "src/prices.py").read_text() == week.ROUNDED
    page.click("button", "Always allow")
    page.find("pre", "drops round_up()")
    assert "docs.example.org" in (hive.root / "bees/ada.toml").read_text()
    page.click("button", "Reject")
    page.type("dialog input", "old news" + ENTER)
    page.find(".empty", "Nothing waits")

    go(page, "Cycles")
    page.click(".rows a", "Round totals")
    page.find(".facts", "Approval")
    page.click("button", "Undo")
    page.click("dialog button", "Undo")
    page.find(".subject .tag", "undone")
    assert (hive.honey / "src/prices.py").read_text() == week.PRICES

    go(page, "Hosts")
    page.find("td", "docs.example.org:443")
    go(page, "Spending")
    page.find(".chart")
    assert (page.count(".bar"), page.count(".bar div")) == (7, 21)
    page.click("label", "30 days")
    until(lambda: page.count(".bar") == 30)
    go(page, "Audit")
    page.type("input", "old news")
    until(lambda: page.count(".entries details") == 1)

    for width, scheme, paper in [(360, "dark", "rgb(26, 24, 20)"), (800, "light", "rgb(250, 247, 241)")]:
        page.emulate(width, scheme=scheme)
        assert page.run("return getComputedStyle(document.body).backgroundColor") == paper
        for section, part in [
            ("Bees", ".turn"),
            ("Cycles", ".line"),
            ("Hosts", "td"),
            ("Spending", ".bar"),
            ("Audit", "summary"),
            ("Settings", "select"),
        ]:
            go(page, section)
            if section in ("Bees", "Cycles"):
                page.click(".rows a", "mia")
            page.find(part)
            assert page.run("return document.documentElement.scrollWidth") <= width, section


def test_chat_shows_live_output_and_a_question_is_answered(page, hive, model):
    hive.use_model(model)
    hive.ocomb("bee", "add", "mia", "--bright", "ollama", "--model", "small")
    hive.configure(auth="manual")
    model.says(shell("touch made"), "It is made.", shell("touch other"))
    go(page, "Bees")
    page.click(".rows a", "mia")
    page.type("textarea", "Make it" + ENTER)
    page.find(".live", "ocomb approve")
    page.find(".subject .tag", "flying")
    go(page, "Inbox")
    page.find("pre", "touch made")
    page.click("button", "Allow once")
    page.find(".empty", "Nothing waits")
    go(page, "Bees")
    page.find(".turn", "It is made.")
    assert (hive.honey / "made").exists()
    page.type("textarea", "Again" + ENTER)
    page.click(".turn button", "Stop")
    page.find(".turn", "interrupted")


def test_many_missions_and_tabs_do_not_use_up_the_browsers_connections(page, hive):
    hive.add_shell_bee("sam")
    for _ in range(8):
        hive.assign("sam", "echo begun; sleep 600")
    first = page.send("/window", method="GET")
    for _ in range(7):
        page.send("/window", {"handle": page.send("/window/new", {"type": "tab"})["handle"]})
        page.emulate()
        page.open(link(hive))
        go(page, "Bees")
        page.find(".live", "begun")
        assert page.count(".turn") == 8
    for handle in set(page.send("/window/handles", method="GET")) - {first}:
        page.send("/window", {"handle": handle})
        page.send("/window", method="DELETE")
    page.send("/window", {"handle": first})


def test_a_bees_text_is_always_text(page, hive):
    hive.add_shell_bee("sam")
    name = shlex.quote('<b onclick="1">é x')
    hive.ask("sam", f"echo '{HOSTILE}' | tee .envrc; echo 'diff --git a/fake b/fake' >{name}")
    page.find(".line.plus", AS_SHOWN)
    paths = page.run("return [...document.querySelectorAll('.path')].map((each) => each.textContent)")
    assert paths == [".envrc", '<b onclick="1">é x']
    for section, part in [("Inbox", "h2"), ("Bees", ".answer"), ("Cycles", "pre")]:
        go(page, section)
        page.find(part, AS_SHOWN)
        assert page.count("main :is(img, script, b)") == 0
    assert page.errors() == []
    with pytest.raises(DriverError, match="TrustedHTML"):
        page.run("document.body.innerHTML = '<b>'")
    page.errors()


def test_an_approval_is_for_the_diff_that_was_shown(page, hive):
    hive.add_shell_bee("sam")
    hive.ask("sam", "echo harmless >.envrc")
    page.find(".line.plus", "harmless")
    shown = hive.receipt()["id"]
    hive.ask("sam", "echo harmful >>.envrc")
    page.find(".detail", "This no longer waits")
    assert page.count(".detail button") == 0
    late = "return (await import('/hive.js')).call('Approve', arguments[0], [], false).catch(String)"
    assert page.run(late, shown).startswith("NotFound")
    assert not (hive.honey / ".envrc").exists()
    page.click(".rows a")
    page.find(".line.plus", "harmful")


def test_what_is_held_inside_git_or_cannot_be_shown_is_named(page, hive):
    hive.sh(r"echo 'echo hooked' >.git/hooks/pre-commit; printf 'a\0b' >blob")
    page.find(".file", ".git/hooks/pre-commit")
    page.find(".line.plus", "echo hooked")
    page.find(".file", "It is binary")


def test_a_huge_diff_is_drawn_a_part_at_a_time(page, hive):
    hive.sh("seq 90000 >.envrc; for n in $(seq 500); do seq 50 >f$n; done; seq -s, 9000 >a-line")
    page.find("h3", "502 files changed")
    page.find(".line button", "more characters")
    drawn = page.count(".line")
    assert drawn < 1500 and page.count(".file") == 100
    page.click("button", "89,601 lines left")
    assert page.count(".line") == drawn + 400
    page.click("button", "402 files left")
    page.type(".file:not([open]) summary", ENTER)
    until(lambda: page.count(".line") == drawn + 451)


def test_a_diff_too_large_to_show_is_not_approved_unawares(page, hive):
    hive.sh("touch .envrc; for n in $(seq 12); do yes $(seq -s, 200) | head -c 3500000 >f$n; done")
    page.find(".notice", "Only the first 32 MiB")
    page.click("button", "Approve")
    page.find("dialog", "have not seen")
    page.press(ESCAPE)
    until(lambda: not page.count("dialog"))
    assert len(hive.json("inbox")) == 1


def test_history_comes_in_pages(page, hive):
    hive.add_shell_bee("sam")
    asks = "for (let n = 0; n < 53; n++) await hive.call('Ask', 'sam', `: ${n}.`, {})"
    page.run(f"const hive = await import('/hive.js'); {asks}")
    hive.settle()
    go(page, "Cycles")
    page.find(".rows a", ": 52.")
    assert page.count(".rows a") == 50
    page.click("button", "Older")
    page.find(".rows a", ": 0.")
    assert page.count(".rows a") == 3


def test_settings_ask_before_lowering_protection(page, hive):
    def saved():
        return tomllib.loads((hive.root / "hive.toml").read_text())

    hive.ocomb("queen", "passphrase", input="correct horse\n")
    go(page, "Settings")
    page.type("#bright", "cod")
    page.type("#model", "large" + ENTER)
    page.click("#horizon")
    page.type("#sharp", RIGHT)
    until(lambda: saved().get("horizon") == {"on": True, "sharp": 16_000})
    assert (saved()["bright"], saved()["model"]) == ("codex", "large")

    page.click("#seals")
    page.find("dialog", "Altered instructions will fly")
    page.press(ENTER)
    page.find("#seals:checked")
    assert saved().get("seals", True)
    page.click("#seals")
    page.click("dialog button", "Lower it")
    page.type("dialog input", "a wrong guess" + ENTER)
    page.find("dialog", "not the hive's passphrase")
    page.press("correct horse" + ENTER)
    page.find(".warnings", "Seals are switched off")
    assert saved()["seals"] is False


def test_the_keyboard_is_enough(page, hive):
    hive.sh("echo first >.envrc")
    hive.sh("echo second >CLAUDE.md")
    page.find("aside .count", "2")
    page.press("7")
    page.find("h1", "Settings")
    page.press("1")
    page.find(".line", "first")
    page.press("j")
    page.find(".line", "second")
    page.find("button", "Approve")
    page.press(TAB * 3)
    assert page.run("return document.activeElement.textContent") == "Approve"
    page.press(ENTER)
    page.find(".line", "first")
    assert [(hive.honey / name).exists() for name in ("CLAUDE.md", ".envrc")] == [True, False]


def test_a_session_outlives_a_reload_but_no_other_tab_or_port_has_it(page, hive):
    heard = []

    class Neighbour(BaseHTTPRequestHandler):
        def do_GET(self):
            heard.append(str(self.headers))
            self.send_error(404)

    page.open("about:blank")
    page.open(used := link(hive))
    page.find("h1", "Inbox")
    secret = page.run("return sessionStorage.secret")
    assert "ticket" not in page.run("return location.href")
    with ThreadingHTTPServer(("127.0.0.1", 0), Neighbour) as server:
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        page.open(f"http://127.0.0.1:{server.server_port}/")
        assert page.run("return [document.cookie, sessionStorage.length, localStorage.length]") == ["", 0, 0]
        server.shutdown()
    assert heard and secret not in "".join(heard)
    page.open(used.partition("#")[0])
    page.find("h1", "Inbox")
    page.run("sessionStorage.clear()")
    page.open(used)
    page.find(".empty", "needs a new link")
    page.open(link(hive))
    page.find("h1", "Inbox")
    hive.ocomb("awake", "stop")
    page.find(".empty", "gone to sleep")
