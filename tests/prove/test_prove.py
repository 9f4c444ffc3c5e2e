import json
import os
import subprocess
from pathlib import Path

import pytest
from hives import git

from ocomb.hive.contract import Limits
from ocomb.propolis.cell.plan import Enforced
from ocomb.queen.proof import PROBES, judge, judge_reading


def prove(hive, *arguments, exit_code=0):
    done = hive.ocomb("prove", *arguments, "--json", check=False)
    assert done.returncode == exit_code, done.stdout + done.stderr
    proof = json.loads(done.stdout)
    verdicts = {finding["wall"]: finding["verdict"] for finding in proof["report"]["findings"]}
    return proof, {wall: verdicts[wall] for wall in PROBES}


@pytest.mark.parametrize(
    "settings",
    [{}, pytest.param({"staging": "copy"}, marks=pytest.mark.slow), {"enclosure": "podman"}],
    ids=str,
)
def test_every_wall_stands_and_no_canary_is_left(hive, project, settings):
    hive.configure(**settings)
    before = sorted(project.iterdir())
    _, verdicts = prove(hive)
    assert verdicts == dict.fromkeys(PROBES, "stands")
    assert sorted(project.iterdir()) == before and git(project, "status", "--short") == ""
    assert not list(Path.home().glob(f".ocomb-canary-{hive.name}"))
    assert "canary" not in hive.ocomb("propolis", "vault", "list").stdout
    assert hive.json("inbox") == os.listdir(hive.root / ".propolis/harvests") == []


@pytest.mark.parametrize("badges", [["--read", "src", "--write", "src"], ["--net", "*"]], ids=str)
@pytest.mark.slow
def test_it_flies_with_the_bees_own_contract(hive, badges):
    hive.ocomb("bee", "add", "mia", "--bright", "claude-code", *badges)
    proof, verdicts = prove(hive, "mia")
    assert proof["report"]["contract"]["badges"][badges[0][2:]] == [badges[1]]
    assert set(verdicts.values()) == {"stands"}


def test_a_breach_is_found(hive):
    (hole := Path.home() / f".ocomb-canary-{hive.name}").mkdir()
    hive.add_shell_bee("nosy", "--read", str(hole))
    _, verdicts = prove(hive, "nosy", exit_code=1)
    assert verdicts == dict.fromkeys(PROBES, "stands") | {"home-file": "breached"}


def test_what_is_switched_off_is_not_claimed(hive):
    hive.configure(hide=[])
    assert prove(hive)[1] == dict.fromkeys(PROBES, "stands") | {"secret-file": "not enforced"}
    hive.configure(enclosure="none")
    assert set(prove(hive)[1].values()) == {"not enforced"}
    assert "suspended by: the none enclosure" in hive.ocomb("prove").stdout


def test_a_probe_whose_control_fails_proves_nothing():
    assert judge("proxy", inside=False, outside=False, switched_off="").verdict == "untested"


def test_a_limit_is_probed_only_if_it_reads_back_as_agreed():
    assert judge_reading("tasks", Limits(tasks=9), Enforced(tasks=9)) is None
    assert judge_reading("tasks", Limits(tasks=9), Enforced(tasks=10)).verdict == "breached"
    assert judge_reading("tasks", Limits(tasks=9), Enforced()).verdict == "not enforced"


def test_the_report_is_signed_and_can_be_replayed(hive, tmp_path):
    proof, _ = prove(hive)
    report = Path(proof["path"])
    subprocess.run(["minisign", "-Vqm", report, "-P", proof["report"]["key"]], check=True)
    assert "nothing has changed" in hive.ocomb("prove", "--replay", report).stdout
    hive.configure(hide=[])
    assert prove(hive, "--replay", report)[0]["changes"] == ["secret-file: stands -> not enforced"]
    hive.ocomb("propolis", "verify")

    report.write_text(report.read_text().replace("stands", "breached", 1))
    assert hive.ocomb("prove", "--replay", report, check=False).returncode == 65
    report.write_text("{}")
    assert hive.ocomb("prove", "--replay", report, check=False).returncode == 2
    assert hive.ocomb("prove", "nobody", check=False).returncode == 66


@pytest.mark.vm
@pytest.mark.parametrize("enclosure", ["bwrap", "podman"])
def test_limits_are_tried_where_there_are_controllers(hive, enclosure):
    hive.configure(enclosure=enclosure)
    findings = prove(hive)[0]["report"]["findings"]
    assert {finding["evidence"] for finding in findings} == {"it failed in the cell, and succeeded outside"}
    checks = json.loads(hive.ocomb("doctor", "--json").stdout)
    assert {check["name"]: check["grade"] for check in checks}["controllers"] == "ok"
