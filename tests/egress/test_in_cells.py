"""Everyday programs in a real cell. 127.0.0.2 stands for a remote host: it is not in a cell's NO_PROXY."""

import hashlib
import json
import os
import select
import signal
import subprocess
import tarfile
import zipfile

import pytest
from farside import Echo, Web, serving
from hives import git

from ocomb import kernel

FAR = "127.0.0.2"


@pytest.fixture
def site(tmp_path, project):
    """A page, a git repository, a wheel and an npm package, over HTTP and HTTPS."""
    folder = tmp_path / "site"
    (folder / "simple/tiny").mkdir(parents=True)
    (folder / "page").write_text("hello\n")
    git(folder, "clone", "-q", "--bare", project, "far.git")
    git(folder / "far.git", "update-server-info")
    with zipfile.ZipFile(folder / "simple/tiny/tiny-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("tiny-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: tiny\nVersion: 1\n")
        wheel.writestr("tiny-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
    (tmp_path / "package.json").write_text(json.dumps({"name": "tiny", "version": "1.0.0"}))
    with tarfile.open(folder / "tiny.tgz", "w:gz") as package:
        package.add(tmp_path / "package.json", "package/package.json")
    certificate = [
        "-x509",
        "-newkey",
        "ec",
        "-pkeyopt",
        "ec_paramgen_curve:P-256",
        "-nodes",
        "-subj",
        "/CN=far",
    ]
    # Through a proxy, npm checks the certificate of a bare address against the proxy's.
    certificate += [
        "-addext",
        f"subjectAltName=IP:{FAR},IP:127.0.0.1",
        "-keyout",
        "pair",
        "-out",
        project / "far.crt",
    ]
    subprocess.run(["openssl", "req", *certificate], cwd=tmp_path, check=True, capture_output=True)
    with open(tmp_path / "pair", "a") as pair:
        pair.write((project / "far.crt").read_text())
    with (
        serving(Web, address=FAR, folder=folder) as plain,
        serving(Web, address=FAR, folder=folder, certificate=tmp_path / "pair") as secure,
    ):
        yield {"http": f"{FAR}:{plain.port}", "https": f"{FAR}:{secure.port}"}


PROGRAMS = f"""
for name in CURL_CA_BUNDLE GIT_SSL_CAINFO PIP_CERT NODE_EXTRA_CA_CERTS; do export $name=$PWD/far.crt; done
cd /tmp
curl -fsS {{url}}/page
git clone -q {{url}}/far.git && head -1 far/README.md
python3 -m venv --without-pip v
PYTHONPATH=$(echo /usr/share/python-wheels/pip-*.whl) v/bin/python -m pip -q download tiny \\
    --disable-pip-version-check --trusted-host {FAR} --index-url {{url}}/simple && ls *.whl
npm install --fetch-retries 0 --no-audit --no-update-notifier \\
    --prefix n {{url}}/tiny.tgz >&2 && ls n/node_modules
"""


@pytest.mark.parametrize("scheme", ["http", "https"])
@pytest.mark.slow
def test_everyday_programs_work_unconfigured(hive, site, scheme):
    script = PROGRAMS.format(url=f"{scheme}://{site[scheme]}")
    done = hive.sh(script, "--net", site[scheme])
    assert done.stdout == "hello\n# A project\ntiny-1-py3-none-any.whl\ntiny\n"
    assert hive.receipt()["reached"] == [site[scheme]]


@pytest.mark.slow
@pytest.mark.parametrize("scheme", ["http", "https"])
def test_nodes_fetch_works_unconfigured(hive, site, scheme):
    fetch = f'fetch("{scheme}://{site[scheme]}/page").then(r => r.text()).then(t => process.stdout.write(t))'
    script = f"NODE_EXTRA_CA_CERTS=far.crt node -e '{fetch}'"
    assert hive.sh(script, "--net", site[scheme]).stdout == "hello\n"


BULK = """
import hashlib, json, sys, urllib.request
sent = urllib.request.urlopen(sys.argv[1]).read()
print(hashlib.sha256(json.load(urllib.request.urlopen(sys.argv[1], sent))["body"].encode()).hexdigest())
"""


@pytest.mark.slow
@pytest.mark.parametrize("scheme", ["http", "https"])
def test_bulk_arrives_whole_both_ways_with_more_bursts_than_pipes(hive, site, scheme, tmp_path):
    (tmp_path / "site/bulk").write_bytes(bulk := os.urandom(8 << 20).hex().encode())
    script = f"""
    export CURL_CA_BUNDLE=far.crt SSL_CERT_FILE=far.crt url={scheme}://{site[scheme]}/bulk
    for each in $(seq 20); do curl -fsS $url | sha256sum | cut -c-64 & done
    python3 -c '{BULK}' $url
    wait
    """
    assert hive.sh(script, "--net", site[scheme]).stdout.split() == [hashlib.sha256(bulk).hexdigest()] * 21


@pytest.mark.parametrize("enclosure", ["bwrap", pytest.param("podman", marks=pytest.mark.slow), "none"])
def test_a_refusal_says_why_and_names_the_command_that_allows_it(hive, site, enclosure):
    hive.configure(enclosure=enclosure)
    script = f"curl -sS http://{site['http']}/page"
    done = hive.sh(script)
    assert done.stdout == f"ocomb refused {site['http']}: not in the net badge\n"
    assert f"--net {site['http']}" in done.stderr
    assert f"--net {site['http']}" in hive.ocomb("why", "last").stderr
    assert hive.sh(script, "--net", site["http"]).stdout == "hello\n"


def test_the_proxy_is_the_only_way_and_the_cells_own_loopback_stays_direct(hive, site):
    own = "python3 -m http.server 8000 >/dev/null 2>&1 &\n"
    own += "curl -sS --retry 30 --retry-connrefused --retry-delay 1 localhost:8000/README.md 2>/dev/null"
    done = hive.sh(f"{own}\n! curl -s --noproxy '*' http://{site['http']}/page", "--net", site["http"])
    assert done.stdout == "# A project\n"
    assert hive.receipt()["reached"] == []


@pytest.mark.parametrize("enclosure", ["bwrap", pytest.param("podman", marks=pytest.mark.slow)])
def test_a_granted_local_port_answers_at_the_same_address(hive, enclosure):
    hive.configure(enclosure=enclosure)
    with serving(Echo) as database:
        script = f"bash -ec 'exec 3<>/dev/tcp/localhost/{database.port}; echo ping >&3; head -1 <&3'"
        assert "refused" in hive.sh(script, check=False).stderr
        assert hive.sh(script, "--net", f"localhost:{database.port}").stdout == "ping\n"


@pytest.fixture
def detached(new_hive, project, tmp_path):
    """A hive without a user manager has a service of its own, whose end troubles no other test."""
    (runtime := tmp_path / "run").mkdir()
    return new_hive(project, "--key-file", tmp_path / "key", env={"XDG_RUNTIME_DIR": str(runtime)})


def test_with_no_enclosure_the_token_goes_to_a_port_that_knows_it(detached, site):
    detached.configure(enclosure="none")
    assert detached.sh(f"curl -fsS http://{site['http']}/page", "--net", site["http"]).stdout == "hello\n"


def test_a_cycle_in_flight_survives_the_end_of_the_service(detached, site):
    fetch = f"curl -fsS http://{site['http']}/page"
    cycle = detached.start(fetch, "--net", site["http"])
    service = subprocess.check_output(["pgrep", "-P", str(detached.pid()), "-f", "ocomb.egress"])
    with open(kernel.pidfd_open(int(service))) as process:
        kernel.pidfd_send_signal(process.fileno(), signal.SIGKILL)
        select.select([process], [], [])
    assert cycle.finish(fetch)[0] == "hello\n"
