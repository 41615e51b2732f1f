"""The watches, against a stand-in that fails in ways a real API server cannot be told to."""

import asyncio
import json
from collections import Counter
from contextlib import suppress

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from controller.cluster.credentials import Credentials
from controller.cluster.watch_health import WatchHealth
from controller.runtime.watches import KINDS, Watches


class StandIn:
    def __init__(self):
        self.listings, self.accepted, self.open = Counter(), {}, {}
        self.ended_listings, self.refusals = Counter(), []

    async def answer(self, request):
        plural = request.path.rpartition("/")[2]
        self.accepted.setdefault(plural, set()).add(request.headers["Accept"])
        if self.refusals:
            return web.json_response({}, status=self.refusals.pop())
        if "watch" not in request.query:
            self.listings[plural] += 1
            return web.json_response({"metadata": {"resourceVersion": "1"}, "items": None})
        stream = web.StreamResponse()
        await stream.prepare(request)
        self.open[stream] = plural
        try:
            await asyncio.Event().wait()
        finally:
            del self.open[stream]

    async def send(self, plural, event):
        (stream,) = [stream for stream, each in self.open.items() if each == plural]
        await stream.write(json.dumps(event).encode() + b"\n")

    async def watched_after(self, listings):
        async with asyncio.timeout(30):
            while self.listings.total() != listings or len(self.open) != len(KINDS):
                await asyncio.sleep(0.02)


@pytest.fixture
async def watched(tmp_path, monkeypatch):
    stand_in, noticed, application = StandIn(), asyncio.Queue(), web.Application()
    application.router.add_get("/{path:.*}", stand_in.answer)
    async with TestServer(application, host="127.0.0.1") as server:
        config = {
            "clusters": [{"name": "a", "cluster": {"server": str(server.make_url(""))}}],
            "contexts": [{"name": "a", "context": {"cluster": "a"}}],
            "current-context": "a",
        }
        (tmp_path / "config").write_text(json.dumps(config))
        monkeypatch.setenv("KUBECONFIG", str(tmp_path / "config"))
        watches = Watches(
            await Credentials.load(),
            WatchHealth(),
            ["shop"],
            notice=lambda kind, happening, body: noticed.put_nowait(
                (kind, happening, body["metadata"]["name"])
            ),
            listed=lambda kind, *_: stand_in.ended_listings.update([kind]),
        )
        task = asyncio.create_task(watches.run())
        await stand_in.watched_after(listings=len(KINDS))
        yield stand_in, noticed
        task.cancel()
        with suppress(asyncio.CancelledError):
            await task


async def test_no_secrets_data_is_ever_asked_for(watched):
    stand_in, _ = watched
    assert stand_in.accepted["secrets"] == {
        "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1",
        "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1",
    }


@pytest.mark.parametrize("refusals", [[], [401], [404], [403, 500]])
async def test_an_error_that_ends_a_watch_is_followed_by_a_new_listing_of_that_kind(watched, refusals):
    stand_in, noticed = watched
    stand_in.refusals += refusals
    await stand_in.send("stacks", {"type": "ERROR", "object": {"code": 500}})
    await stand_in.watched_after(listings=len(KINDS) + 1)
    assert stand_in.ended_listings == Counter([*KINDS, "Stack"])
    metadata = {"name": "a", "namespace": "shop", "uid": "1", "resourceVersion": "2"}
    await stand_in.send("stacks", {"type": "ADDED", "object": {"metadata": metadata}})
    assert await asyncio.wait_for(noticed.get(), 30) == ("Stack", "ADDED", "a")


async def test_an_object_too_deep_to_decode_ends_no_watch(watched):
    stand_in, noticed = watched
    metadata = {"name": 'a"]\\', "namespace": "shop", "uid": "1", "resourceVersion": "2"}
    event = json.dumps({"object": {"spec": ["DEEP", "DEEP"], "metadata": metadata}, "type": "ADDED"})
    (stream,) = [stream for stream, plural in stand_in.open.items() if plural == "stacks"]
    await stream.write(event.replace('"DEEP"', '{"}":[' * 4000 + "]}" * 4000).encode() + b"\n")
    assert await asyncio.wait_for(noticed.get(), 30) == ("Stack", "ADDED", metadata["name"])
    assert set(stand_in.listings.values()) == {1}
