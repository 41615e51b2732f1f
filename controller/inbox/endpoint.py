"""`/inbox/<namespace>/<name>`: authenticates a request, hands it to the intake and words the answer."""

import asyncio
import logging
import re
from collections.abc import Awaitable, Callable
from contextlib import suppress
from urllib.parse import urlsplit

from aiohttp import web

from controller.api.base import seconds
from controller.api.http_bodies import FORM
from controller.api.limits import MAX_DELIVERY_BYTES
from controller.api.problems import BackendError, Waiting
from controller.api.tenant import working_for
from controller.inbox.admissions import Admission, Filtered, New, Repeat, Unfit
from controller.inbox.bodies import Bodies
from controller.inbox.dead_letters import DeadLetters
from controller.inbox.definition import Inbox
from controller.inbox.handshakes import cloudevents_consent, slack_handshake, slack_ssl_check
from controller.inbox.intake import Intake
from controller.inbox.keys import AtCap, Entry, Full
from controller.inbox.message import TOO_LARGE, Message, charset_of, media_type
from controller.inbox.proofs import Headers
from controller.inbox.replies import RETRY_SOON, Refusal, ending, problem, reply
from controller.inbox.runner import Runner
from controller.inbox.senders import CREDENTIAL_HEADERS, Sender
from controller.inbox.verifier import Verifier

_PATH = re.compile(r"/inbox/([^/]+)/([^/]+)(?:/([a-z0-9][-a-z0-9.]{0,62}))?/?")
_SINGLE_HEADERS = ("idempotency-key", "ce-id", "ce-source")
# Longer than GitHub waits: it does not retry, so storing late is better than not at all.
_STORE_SECONDS = 20
_NOT_STORED = "the request may not have been stored; send it again with the same key"

log = logging.getLogger(__name__)


def _unauthorized() -> Refusal:
    """One answer for every cause, so that it does not say which Inboxes exist."""
    detail = "no such Inbox, or the token or signature is missing, wrong or too old"
    # Some clients send a login only once they are asked for one, and read only the first challenge.
    return Refusal(401, detail, {"WWW-Authenticate": 'Basic realm="fixpoint", Bearer'})


class Endpoint:
    def __init__(
        self, intake: Intake, find: Callable[[str, str], Awaitable[Runner | None]], public_url: str
    ) -> None:
        self._intake = intake
        self._find = find
        # Only the path: a client may have come by another name than the public one.
        self._prefix = urlsplit(public_url).path.rstrip("/")
        self._bodies = Bodies()
        self._waits: set[asyncio.Task[Entry | None]] = set()
        self._is_draining = False

    def drain(self) -> None:
        """Answer the requests that wait for an end."""
        self._is_draining = True
        for wait in self._waits:
            wait.cancel()

    async def handle(self, request: web.BaseRequest) -> web.Response:
        try:
            response = await self._route(request)
        except Refusal as refusal:
            response = refusal.response
        except AtCap as error:
            response = problem(503, str(error), {"Retry-After": "60"})
        except Full as error:
            response = problem(429, str(error), {"Retry-After": "5"})
        except Waiting as error:
            response = problem(503, str(error), {"Retry-After": "5"})
        except (BackendError, TimeoutError) as error:
            log.warning("a request to an Inbox was not stored: %s", str(error) or "it took too long")
            response = problem(503, _NOT_STORED, RETRY_SOON)
        except Exception:
            log.exception("a request to an Inbox failed")
            response = problem(500, _NOT_STORED)
        if not request.content.is_eof():
            response.force_close()
        return response

    async def _route(self, request: web.BaseRequest) -> web.Response:
        path = _PATH.fullmatch(request.path)
        if path is None:
            raise Refusal(404, "send requests to /inbox/<namespace>/<name>")
        namespace, name, operation = path.groups()
        headers = {header.lower(): ", ".join(request.headers.getall(header)) for header in request.headers}
        if request.method == "OPTIONS" and (consent := cloudevents_consent(headers)) is not None:
            return consent
        method = "GET" if operation else "POST"
        if request.method != method:
            raise Refusal(405, f"use {method}", {"Allow": method})
        inbox, verifier = await self._inbox_for(namespace, name, headers)
        if operation:
            if inbox is None or not inbox.answers_senders:
                raise _unauthorized()
            return await self._poll(inbox, operation)
        with working_for(namespace):
            return await self._post(request, headers, inbox, verifier)

    async def _inbox_for(self, namespace: str, name: str, headers: Headers) -> tuple[Inbox | None, Verifier]:
        """From memory alone: a stranger's request costs the API server nothing."""
        async with asyncio.timeout(_STORE_SECONDS):
            runner = await self._find(namespace, name)
        verifier = runner.verifier if runner else None
        if runner and verifier and (verifier.needs_body or verifier.accepts(headers, b"", 0)):
            return runner.inbox, verifier
        # Any header may hold a signature, so refusing before the body would say that no Inbox here is signed.
        return None, Verifier.decoy()

    async def _post(
        self, request: web.BaseRequest, headers: Headers, inbox: Inbox | None, verifier: Verifier
    ) -> web.Response:
        if (request.content_length or 0) > MAX_DELIVERY_BYTES:
            raise Refusal(413, TOO_LARGE)
        if headers.get("expect", "").lower() == "100-continue" and request.transport:
            request.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        sender = verifier.sender.of_request(headers)
        async with self._bodies.read(request) as body:
            if not verifier.accepts(headers, body, self._intake.services.clock()) or inbox is None:
                if (answer := slack_ssl_check(body)) is not None:
                    return answer
                raise _unauthorized()
            for name in (*_SINGLE_HEADERS, *sender.id_headers):
                if len(request.headers.getall(name, ())) > 1:
                    raise Refusal(400, f"the {name} header is given more than once")
            message = await message_of(sender, headers, body)
            if verifier.scheme == "Slack" and (answer := await slack_handshake(message)) is not None:
                return answer
            async with asyncio.timeout(_STORE_SECONDS):
                admission = await self._intake.admit(inbox, message)
                if isinstance(admission, Unfit) and admission.flaw == "keyless" and 400 not in sender.spared:
                    raise Refusal(400, admission.reason if inbox.key_template else sender.without_id)
                if not inbox.answers_senders:
                    return await self._answer_webhook(inbox, sender, message, admission)
            del body, message  # a long wait must not hold them
        return await self._answer_bearer(inbox, admission)

    async def _answer_webhook(
        self, inbox: Inbox, sender: Sender, message: Message, admission: Admission
    ) -> web.Response:
        match admission:
            case New() | Repeat() | Filtered() if sender.shows_answer:
                return web.Response()
            case New(entry):
                return reply(sender.accepted, {"operation": entry.name})
            case Repeat(entry):
                return reply(200, {"operation": entry.name, "repeat": True})
            case Filtered():
                return reply(200, {"filtered": True})
        assert isinstance(admission, Unfit)
        # Not every sender tries again, and this one's message is genuine.
        name = await DeadLetters(self._intake).add(inbox, message, admission)
        if admission.name:
            warning = f"a webhook became the dead letter {name}: {admission.reason}"
            await self._intake.warn(inbox, admission.name, "KeyReused", warning)
        if sender.shows_answer:
            return web.Response(text=f"This did not run. It is kept as the dead letter {name}.")
        if admission.name:
            return reply(200, {"operation": name, "warning": admission.reason})
        return reply(sender.accepted, {"operation": name, "deadLetter": admission.reason})

    async def _answer_bearer(self, inbox: Inbox, admission: Admission) -> web.Response:
        match admission:
            case New(entry):
                return self._progress(inbox, await self._wait_for_end(inbox, entry), 201)
            case Repeat(entry) if entry.end:
                return ending(entry, 201, {**self._location(inbox, entry), "Idempotent-Replayed": "true"})
            case Repeat(entry):
                detail = "the first request with this key has not ended"
                return problem(
                    409, detail, {**self._location(inbox, entry), **RETRY_SOON}, operation=entry.name
                )
            case Unfit(flaw, reason):
                return problem(422 if flaw == "conflict" else 400, reason)
        return web.Response(status=204)

    async def _wait_for_end(self, inbox: Inbox, entry: Entry) -> Entry:
        assert inbox.source and inbox.source.http
        patience = seconds(inbox.source.http.wait)
        if entry.end or not patience or self._is_draining:
            return entry
        # It is stored, so 202 is true whatever happens now.
        with suppress(BackendError, TimeoutError, Waiting):
            keys = await self._intake.keys(inbox)
            wait = asyncio.create_task(keys.wait_for_end(entry.name, patience))
            self._waits.add(wait)
            wait.add_done_callback(self._waits.discard)
            await asyncio.wait([wait])
            if not wait.cancelled() and (latest := wait.result()):
                return latest
            async with asyncio.timeout(1 if self._is_draining else _STORE_SECONDS):
                return await keys.find(entry.name) or entry
        return entry

    async def _poll(self, inbox: Inbox, name: str) -> web.Response:
        async with asyncio.timeout(_STORE_SECONDS):
            entry = await (await self._intake.keys(inbox)).find(name)
        if entry is None or entry.delivery is None or entry.delivery.inbox != inbox.name:
            raise Refusal(404, "this Inbox has no such Operation, or it has expired")
        if entry.end is None and entry.uid is None:
            raise Refusal(
                410, "the Operation was deleted before its end; send the request again to resume it"
            )
        return self._progress(inbox, entry, 200)

    def _progress(self, inbox: Inbox, entry: Entry, success_status: int) -> web.Response:
        location = self._location(inbox, entry)
        if entry.end:
            return ending(entry, success_status, location)
        return reply(202, {"operation": entry.name}, {**location, **RETRY_SOON})

    def _location(self, inbox: Inbox, entry: Entry) -> dict[str, str]:
        return {"Location": f"{self._prefix}/inbox/{inbox.namespace}/{inbox.name}/{entry.name}"}


async def message_of(sender: Sender, headers: Headers, body: bytes) -> Message:
    kind = media_type(headers.get("content-type"))
    if headers.get("content-encoding", "identity").lower() != "identity":
        raise Refusal(415, "send the body without Content-Encoding", {"Accept-Encoding": "identity"})
    if kind.startswith("application/cloudevents-batch"):
        raise Refusal(415, "send one CloudEvent in each request")
    shown = {
        # Headers may be Latin-1 or anything else; escapes keep different ones different.
        name: value.encode(errors="surrogateescape").decode(errors="backslashreplace")
        for name, value in headers.items()
        if name not in CREDENTIAL_HEADERS and name != sender.proof.header
    }
    message = Message(
        raw=body,
        headers=shown,
        media_type=kind,
        charset=charset_of(shown.get("content-type")),
        id=next(filter(None, map(shown.get, sender.id_headers)), None),
        has_payload_field=sender.has_payload_field,
    )
    content = await message.content()
    if content.problem and (kind in ("", FORM) or kind.endswith("json")) and 400 not in sender.spared:
        raise Refusal(400, content.problem)
    try:
        return sender.identify(message, await message.fields())
    except ValueError as error:
        raise Refusal(400, str(error)) from None
