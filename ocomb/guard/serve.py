"""A hub over a rules file."""

import asyncio
import signal
from collections.abc import Callable

import msgspec
from aiohttp import web

from ocomb.errors import BadInput, BadSettings, Unavailable
from ocomb.guard import hub
from ocomb.guard.decide import decide_by_rules
from ocomb.guard.rulefile import RuleFile
from ocomb.guard.subjects import Places
from ocomb.hive.calls import Verdict
from ocomb.hive.hosts import authority


async def serve(rules: RuleFile, secret: str, host: str, port: int, say: Callable[[str], None]) -> None:
    """Answer until interrupted. `say` is given the address, then a line for each verdict."""

    def judge(request: hub.Request) -> Verdict:
        try:
            return decide_by_rules(request.call, Places(request.honey, (request.home,)), rules.read())
        except BadSettings as error:
            return Verdict("deny", error.message, "rules file")

    async def answer(post: web.Request) -> web.Response:
        body = await post.read()
        if not hub.verified(secret, body, post.headers.get(hub.SIGNATURE, "")):
            raise web.HTTPUnauthorized(text="the signature is wrong\n")
        try:
            request = hub.decode(body, hub.Request)
        except BadInput as error:
            raise web.HTTPBadRequest(text=f"{error}\n") from None
        verdict = await asyncio.to_thread(judge, request)
        what = "; ".join(request.subjects)[:200]
        say(f"{verdict.decision:5}  {request.hive}/{request.bee}  {what}  [{verdict.rule}]")
        reply = msgspec.json.encode(
            hub.Answer(request.id, verdict.decision, verdict.reason[:2000], verdict.rule[:2000])
        )
        return web.Response(
            body=reply, content_type="application/json", headers={hub.SIGNATURE: hub.sign(secret, reply)}
        )

    application = web.Application(client_max_size=hub.LARGEST_REQUEST)
    application.router.add_post("/{anywhere:.*}", answer)
    runner = web.AppRunner(application, access_log=None)
    await runner.setup()
    stop = asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    try:
        await web.TCPSite(runner, host, port).start()
    except OSError as error:
        raise Unavailable(
            f"cannot listen on {authority(host, port)}: {error.strerror}", "try another --port"
        ) from None
    say(f"listening on http://{authority(host, runner.addresses[0][1])}/")
    await stop.wait()
    await runner.cleanup()
