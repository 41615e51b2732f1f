"""Amazon SQS, over its JSON protocol.

Not through botocore's client, which would read the operator's environment, files and instance metadata, and
resend by itself.
"""

import base64
import json
import re
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from typing import Self

from controller.api.base import JsonObject
from controller.api.call_timer import loop_time
from controller.api.http_connection import SigV4
from controller.api.problems import Invalid
from controller.connections.brokers import (
    KEY_HEADER,
    Bookmark,
    BrokerError,
    Outgoing,
    Received,
    is_fifo,
    preparing,
    text_of,
)
from controller.connections.http_address import parse_url
from controller.connections.http_sigv4 import Signer
from controller.connections.http_transport import NoAnswer, NotSent, Request, Transport
from controller.connections.live import LiveConnection
from controller.connections.tls import ssl_context
from controller.engine.outcomes import Done, NotYet, Outcome, Refused, Unknown
from controller.expressions.redaction import Redactor

_LARGEST_BATCH = 10
_LONG_POLL_SECONDS = 10
_AT_THE_DOOR = (401, 403, 404, 405, 413, 429)
# Refusals of the caller rather than of the message: a renewed Secret, or time, mends them.
_PASSING = re.compile(
    "Throttl|OverLimit|Token|Signature|InvalidSecurity|InvalidAccessKey|UnrecognizedClient|RequestExpired"
)


class _Answered(Exception):
    def __init__(self, status: int, body: object) -> None:
        fields = body if isinstance(body, dict) else {}
        code = str(fields.get("__type", "")).rpartition("#")[2]
        super().__init__(
            f"SQS answered {status} {code}: {fields.get('message') or fields.get('Message') or ''}"
        )
        # An answer that names no error is a gateway's, which may have passed the request on.
        is_sqs_refusing = 400 <= status < 500 and status != 408 and code and "Timeout" not in code
        self.is_definite = bool(is_sqs_refusing) or status in _AT_THE_DOOR
        self.may_pass = status in (401, 429) or bool(_PASSING.search(code))


_FAILURES = (NotSent, NoAnswer, _Answered)


class _Client:
    def __init__(self, connection: LiveConnection) -> None:
        settings = connection.spec.sqs
        assert settings
        region = settings.region.strip()
        if not re.fullmatch("[a-z0-9-]+", region):
            raise Invalid("must look like eu-west-1", ("sqs", "region"))
        domain = "amazonaws.com.cn" if region.startswith("cn-") else "amazonaws.com"
        self._url = parse_url(settings.endpoint or f"https://sqs.{region}.{domain}", "endpoint")
        login = SigV4(
            region=region,
            service="sqs",
            access_key_id=settings.access_key_id,
            secret_access_key=settings.secret_access_key,
            session_token=settings.session_token,
        )
        try:
            self._signer = Signer(login)
        except Invalid as problem:
            raise Invalid(problem.reason, ("sqs",)) from None
        self._timeout = connection.spec.timeout_seconds
        self._transport = Transport(connection.environment.network, ssl_context(settings.tls), None)
        self._queue_urls: dict[str, str] = {}

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._transport.close()

    async def call(self, action: str, **parameters: object) -> JsonObject:
        body = json.dumps(parameters).encode()
        headers = {"content-type": "application/x-amz-json-1.0", "x-amz-target": f"AmazonSQS.{action}"}
        patience = self._timeout + (_LONG_POLL_SECONDS if action == "ReceiveMessage" else 0)
        until = loop_time() + patience
        signed = self._signer.sign(Request("POST", self._url, headers, body, Redactor(), until))
        response = await self._transport.exchange("POST", signed.url, signed.headers, body, until)
        if not response.is_success:
            raise _Answered(response.status, response.body)
        if not isinstance(response.body, dict):
            raise NoAnswer("the answer is not from SQS")
        return response.body

    async def queue_url(self, queue: str) -> str:
        """It only names the queue in a request. Every request goes to the endpoint."""
        if "://" in queue:
            return queue
        if queue not in self._queue_urls:
            self._queue_urls[queue] = (await self.call("GetQueueUrl", QueueName=queue))["QueueUrl"]
        return self._queue_urls[queue]


async def publish(connection: LiveConnection, message: Outgoing) -> Outcome:
    client = await connection.client("sqs", lambda: _Client(connection))
    attributes = {**message.headers, KEY_HEADER: message.key}
    parameters: JsonObject = {
        "MessageBody": message.body.decode(),
        "MessageAttributes": {
            name: {"DataType": "String", "StringValue": value} for name, value in attributes.items()
        },
    }
    if message.ordering_key:
        parameters["MessageGroupId"] = message.ordering_key
    if is_fifo(message.to):
        parameters = {"MessageGroupId": "fixpoint", "MessageDeduplicationId": message.key, **parameters}
    queue_url = None
    try:
        async with preparing(connection):
            queue_url = await client.queue_url(message.to)
        sent = await client.call("SendMessage", QueueUrl=queue_url, **parameters)
    except (*_FAILURES, TimeoutError) as error:
        if isinstance(error, _Answered) and error.is_definite:
            return NotYet(str(error)) if error.may_pass else Refused(str(error))
        unsent = queue_url is None or isinstance(error, NotSent)
        return NotYet(str(error) or "timed out") if unsent else Unknown(f"SQS did not confirm: {error}")
    if not sent.get("MessageId"):
        return Unknown("the answer has no MessageId")
    return Done({"result": {"id": sent["MessageId"]}})


class _Consumer:
    def __init__(self, client: _Client, queue_url: str) -> None:
        self._client = client
        self._queue_url = queue_url

    async def receive(self, limit: int) -> Sequence[Received]:
        answer = await self._client.call(
            "ReceiveMessage",
            QueueUrl=self._queue_url,
            MaxNumberOfMessages=min(limit, _LARGEST_BATCH),
            WaitTimeSeconds=_LONG_POLL_SECONDS,
            MessageAttributeNames=["All"],
            AttributeNames=["MessageGroupId"],
        )
        messages = answer.get("Messages") or ()
        # A standard queue can have groups too, but keeps no order in them.
        return [_received(message, is_fifo(self._queue_url)) for message in messages]

    async def acknowledge(self, batch: Sequence[Received]) -> None:
        entries = [
            {"Id": str(index), "ReceiptHandle": received.handle} for index, received in enumerate(batch)
        ]
        answer = await self._client.call("DeleteMessageBatch", QueueUrl=self._queue_url, Entries=entries)
        if failed := answer.get("Failed"):
            raise BrokerError(f"SQS did not delete a message: {failed[0].get('Code')}")


def _received(message: JsonObject, is_ordered: bool) -> Received:
    headers = {
        name: value.get("StringValue") or text_of(base64.b64decode(value.get("BinaryValue") or ""))
        for name, value in (message.get("MessageAttributes") or {}).items()
    }
    return Received(
        body=message["Body"].encode(errors="surrogatepass"),
        handle=message["ReceiptHandle"],
        id=message["MessageId"],
        identity=("sqs", message["MessageId"]),
        headers=headers,
        order_key=message.get("Attributes", {}).get("MessageGroupId", "queue") if is_ordered else None,
    )


@asynccontextmanager
async def consume(
    connection: LiveConnection, name: str, group: str, bookmark: Bookmark, ordered: bool, ahead: int
) -> AsyncIterator[_Consumer]:
    try:
        async with _Client(connection) as client:
            yield _Consumer(client, await client.queue_url(name))
    except _FAILURES as error:
        raise BrokerError(str(error)) from error
