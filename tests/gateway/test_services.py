"""A cell's requests to a service, and real git against real git http-backend."""

import asyncio
import base64
import os
import subprocess

import pytest
from aiohttp import web

from ocomb.gateway import service_url


@pytest.mark.parametrize(
    ("settings", "header", "scheme"),
    [
        ({}, "Authorization", "Bearer "),
        ({"header": "Authorization: token"}, "Authorization", "token "),
        ({"header": "X-Api-Version"}, "X-Api-Version", ""),
        ({"header": "PRIVATE-TOKEN"}, "Private-Token", ""),
    ],
)
async def test_the_secret_replaces_the_cells_own_credentials(open_door, upstream, settings, header, scheme):
    own = [
        "Authorization",
        "Cookie",
        "private-token",
        "X-HTTP-Method-Override",
        "Range",
        "Host",
        header.lower(),
    ]
    cell = open_door(service={"url": upstream.url + "/api", **settings})
    target = "/a%2Fb?q=1%202&access_token=mine&private%5Ftoken=mine&page_token=2"
    await cell.service(target, headers={name.lower(): "mine" for name in own})
    [seen] = upstream.seen
    assert seen.target == "/api/a%2Fb?q=1%202&page_token=2"
    assert seen.headers.getall(header) == [scheme + upstream.secret]
    assert "mine" not in seen.headers.values()


async def test_a_password_is_masked_as_it_travelled(open_door, upstream):
    async def echo(request):
        return web.Response(text=request.headers["Authorization"])

    upstream.reply = echo
    answer = await open_door(service={"user": "bot"}).service("/")
    sent = base64.b64encode(f"bot:{upstream.secret}".encode()).decode()
    assert upstream.seen[0].headers["Authorization"] == f"Basic {sent}"
    assert await answer.text() == "Basic " + "*" * len(sent)


async def test_cookies_go_neither_to_the_cell_nor_back(open_door, upstream):
    upstream.answers(b"", Set_Cookie="session=1")
    cell = open_door()
    assert "Set-Cookie" not in (await cell.service("/")).headers
    await cell.service("/")
    assert "Cookie" not in upstream.seen[1].headers


async def test_an_answer_that_cannot_be_masked_is_withheld(open_door, upstream):
    upstream.answers(b"opaque", Content_Encoding="compress")
    assert (await open_door().service("/")).status == 502


@pytest.mark.parametrize(
    ("method", "path", "status"),
    [
        ("GET", "/repos/ours/issues?state=open", 200),
        ("POST", "/repos/ours/issues", 200),
        ("GET", "/repos/ours/docs/git-receive-pack.txt", 200),
        ("DELETE", "/repos/ours/issues", 403),
        ("POST", "/repos/ours/issues?_method=DELETE", 403),
        ("GET", "", 403),
        ("GET", "/repos/theirs/issues", 403),
        ("GET", "/repos/ours/../theirs", 403),
        ("GET", "/repos/ours/..", 403),
        ("GET", "/repos/ours/%2e%2E/theirs", 403),
        ("GET", "/repos/ours/..%2ftheirs", 403),
        ("GET", "/repos/ours/%252e%252e/theirs", 403),
        ("GET", "/repos/ours/..;/theirs", 403),
        ("GET", "/repos/ours/..%5ctheirs", 403),
        ("GET", "/repos/ours/..%00/theirs", 403),
        ("GET", "/repos/ours/info/refs?service=git%2Dreceive-pack", 403),
        ("POST", "/repos/ours/git-receive-pack", 403),
        ("POST", "/repos/ours/Git%2Dreceive-pack/", 403),
    ],
)
async def test_methods_and_paths_limit_a_service(open_door, upstream, method, path, status):
    cell = open_door(service={"methods": ("GET", "POST"), "paths": ("/repos/ours/*",)})
    assert (await cell.service(path, method)).status == status
    assert len(upstream.seen) == (status == 200)


async def test_a_public_bee_may_only_read(open_door, upstream):
    service = {"methods": ("GET", "POST"), "push": True}
    public, private = open_door(service=service, read_only_services=True), open_door(service=service)
    as_git = {"Content-Type": "application/x-git-upload-pack-request"}
    for path, headers in (("/x", {}), ("/git-upload-pack", {}), ("/git-upload-pack?content=x", as_git)):
        assert (await public.service(path, "POST", data=b"body", headers=headers)).status == 403
        assert (await private.service(path, "POST", data=b"body", headers=headers)).status == 200
    assert [seen.body for seen in upstream.seen] == [b"body"] * 3
    assert (await public.service("/x")).status == 200


async def test_a_redirect_never_carries_the_secret(open_door, upstream, new_upstream):
    elsewhere = await new_upstream()
    upstream.answers(b"", 307, Location=f"{elsewhere.url}/file")
    cell = open_door()
    await cell.session.get(service_url("s", cell.port) + "/file")
    assert "Authorization" not in elsewhere.seen[0].headers


@pytest.mark.parametrize(
    ("header", "sent", "received"),
    [
        ("Location", "{url}/api/moved?a=1", "{home}/moved?a=1"),
        ("Location", "/api/moved", "{home}/moved"),
        ("Location", "/apiary", "/apiary"),
        ("Location", "{url}/login", "{url}/login"),
        ("Link", '<{url}/api/x?page=2>; rel="next", </api/y>', '<{home}/x?page=2>; rel="next", <{home}/y>'),
    ],
)
async def test_addresses_within_the_service_lead_to_the_gateway(open_door, upstream, header, sent, received):
    upstream.answers(b"", 302, **{header: sent.format(url=upstream.url)})
    cell = open_door(url=upstream.url + "/api")
    answer = await cell.service("/x")
    assert answer.headers[header] == received.format(url=upstream.url, home=service_url("s", cell.port))


async def git(*arguments):
    argv = ["git", "-c", "user.name=Keeper", "-c", "user.email=keeper@example.org", *map(str, arguments)]
    return await asyncio.to_thread(subprocess.run, argv, capture_output=True, text=True)


@pytest.mark.parametrize(
    ("push", "public", "complaint"),
    [(True, False, ""), (False, False, "does not allow pushing"), (True, True, "may only read")],
)
async def test_git_clones_and_pushes_only_if_allowed(open_door, forge, tmp_path, push, public, complaint):
    cell = open_door(service={"user": "bot", "push": push}, read_only_services=public, on_host=True)
    clone = tmp_path / "clone"
    assert (await git("clone", f"{forge.url}/project.git", clone)).returncode != 0
    url = service_url("s", cell.port, "placeholder")
    assert (await git("clone", f"{url}/project.git", clone)).returncode == 0
    assert (clone / "README").read_text() == "from the forge\n"

    (clone / "large").write_bytes(os.urandom(2 << 20))  # Past http.postBuffer, so git sends it in chunks.
    await git("-C", clone, "add", "large")
    await git("-C", clone, "commit", "-m", "pushed")
    pushed = await git("-C", clone, "push")
    assert complaint in pushed.stderr
    assert forge.subjects() == (["first"] if complaint else ["pushed", "first"])
