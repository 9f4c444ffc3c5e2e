import asyncio
import socket
import subprocess
from base64 import b64encode
from dataclasses import dataclass, field

import aiohttp
import pytest
from aiohttp import web

from ocomb.gateway import Access, Gateway, model_url, service_url
from ocomb.hive.settings import Provider, Service


@dataclass
class Seen:
    method: str
    target: str
    headers: dict
    body: bytes


class Upstream:
    """A server on loopback that notes each request, and answers as `reply` says."""

    secret = "-".join(["upstream", "s3cr/et", "0123456789"])

    def __init__(self):
        self.seen = []
        self.answers(b"{}")

    def answers(self, body, status=200, **headers):
        async def reply(request):
            named = {name.replace("_", "-"): value for name, value in headers.items()}
            return web.Response(body=body, status=status, headers=named)

        self.reply = reply

    def streams(self, *steps, content_type="text/event-stream"):
        """Each step is bytes to send, or a coroutine function to call with the request."""

        async def reply(request):
            response = web.StreamResponse(headers={"Content-Type": content_type})
            await response.prepare(request)
            for step in steps:
                await (response.write(step) if isinstance(step, bytes) else step(request))
            return response

        self.reply = reply

    async def handle(self, request):
        self.seen.append(
            Seen(request.method, request.raw_path, request.headers, await request.content.read())
        )
        return await self.reply(request)


@pytest.fixture
async def new_upstream():
    runners = []

    async def start():
        upstream = Upstream()
        runners.append(web.ServerRunner(web.Server(upstream.handle, handler_cancellation=True)))
        await runners[-1].setup()
        await web.TCPSite(runners[-1], "127.0.0.1", 0).start()
        upstream.url = f"http://127.0.0.1:{runners[-1].addresses[0][1]}"
        return upstream

    yield start
    for runner in runners:
        await runner.cleanup()


@pytest.fixture
async def upstream(new_upstream):
    return await new_upstream()


@dataclass
class Till:
    """A meter that only remembers."""

    charges: list = field(default_factory=list)
    charged: asyncio.Event = field(default_factory=asyncio.Event)

    def objection(self):
        return ""

    def charge(self, provider, model, tokens):
        self.charges.append((provider, model, tokens))
        self.charged.set()


class Caller:
    """The cell's side of a door."""

    def __init__(self, session, door, port, meter, trouble):
        self.session, self.door, self.port, self.meter, self.trouble = session, door, port, meter, trouble

    def model(self, path, method="POST", name="p", **options):
        return self._request(method, model_url(name, self.port) + path, **options)

    def service(self, path, method="GET", name="s", **options):
        return self._request(method, service_url(name, self.port) + path, **options)

    def _request(self, method, url, **options):
        url = aiohttp.client.URL(url, encoded=True)
        return self.session.request(method, url, allow_redirects=False, **options)


@pytest.fixture
async def open_door(upstream):
    """Opens a door to the provider `p` and the service `s`, which are both `upstream`."""
    gateway, doors = Gateway(), []

    def open_door(api="anthropic", service=None, secret=upstream.secret, url=upstream.url, **access):
        trouble = []
        access = {
            "placeholder": "placeholder",
            "on_host": False,
            "providers": {"p": (Provider(url=url, api=api, secret="key"), secret)},
            "services": {"s": (Service(**{"url": url, "secret": "key", **(service or {})}), secret)},
            "meter": Till(),
            "on_trouble": lambda *report: trouble.append(report),
            "on_refused": lambda request, reason: None,
            **access,
        }
        with socket.create_server(("127.0.0.1", 0)) as listener:
            doors.append(gateway.open(listener, Access(**access)))
            return Caller(session, doors[-1], listener.getsockname()[1], access["meter"], trouble)

    async with aiohttp.ClientSession(cookie_jar=aiohttp.DummyCookieJar()) as session:
        yield open_door
    for door in doors:
        await door.close()
    await gateway.close()


@pytest.fixture
def forge(upstream, tmp_path_factory):
    """Makes `upstream` a git server that holds project.git, and asks for bot's password."""
    root = tmp_path_factory.mktemp("forge")
    script = """
        git init -qb main draft && cd draft && echo 'from the forge' >README && git add README
        git -c user.name=Keeper -c user.email=keeper@example.org commit -qm first
        git clone -q --bare . ../project.git
    """
    subprocess.run(["sh", "-ec", script], cwd=root, check=True)

    async def reply(request):
        if (
            request.headers.get("Authorization")
            != f"Basic {b64encode(f'bot:{upstream.secret}'.encode()).decode()}"
        ):
            return web.Response(status=403)
        cgi = {
            "GIT_PROJECT_ROOT": root,
            "GIT_HTTP_EXPORT_ALL": "1",
            "GIT_PROTOCOL": request.headers.get("Git-Protocol", ""),
            "REMOTE_USER": "bot",
            "REQUEST_METHOD": request.method,
            "PATH_INFO": request.path,
            "QUERY_STRING": request.query_string,
            "CONTENT_TYPE": request.content_type,
        }
        served = subprocess.run(
            ["git", "http-backend"], env=cgi, input=upstream.seen[-1].body, capture_output=True
        )
        head, _, body = served.stdout.partition(b"\r\n\r\n")
        headers = dict(line.split(": ", 1) for line in head.decode().splitlines())
        return web.Response(body=body, status=int(headers.pop("Status", "200")[:3]), headers=headers)

    log = ["git", "-C", root / "project.git", "log", "--format=%s"]
    upstream.reply = reply
    upstream.subjects = lambda: subprocess.check_output(log, text=True).splitlines()
    return upstream
