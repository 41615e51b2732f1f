"""Clients of the HTTP Inboxes. Each sends to any replica, again and again, until it is acknowledged."""

import random
import threading
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from typing import Self

import httpx

from tests.testbed.manifests import Manifest

TOKEN = "sk_chaos"
_SENDERS = 100  # many, since a frozen replica holds each up until its timeout
_STORED = {201, 202, 409, 424}
_SEND_AGAIN = {429, 503}
_REPEATED = 0.05


class Senders:
    def __init__(self, urls: list[str]) -> None:
        """Each of `urls` is one replica's `/inbox/<namespace>`."""
        self.wrong_answers: list[str] = []
        self._urls = urls
        self._senders = [ThreadPoolExecutor(1) for _ in range(_SENDERS)]
        self._deliveries: list[Future[None]] = []
        self._ended = threading.Event()
        self._client = httpx.Client(
            headers={"Authorization": f"Bearer {TOKEN}", "Connection": "close"},
            limits=httpx.Limits(max_connections=None),
            timeout=2,
            trust_env=False,
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._ended.set()
        for sender in self._senders:
            sender.shutdown(cancel_futures=True)
        self._client.close()

    def send(self, inbox: str, key: str, lane: str | None, body: Manifest) -> None:
        """A lane has one sender, so each of its messages is acknowledged before the next is sent."""
        sender = self._senders[hash(lane or key) % _SENDERS]
        for _ in range(2 if random.random() < _REPEATED else 1):
            self._deliveries.append(sender.submit(self._deliver, inbox, key, body))

    def unacknowledged(self) -> int:
        return sum(not delivery.done() for delivery in self._deliveries)

    def _deliver(self, inbox: str, key: str, body: Manifest) -> None:
        while not self._ended.is_set():
            with suppress(httpx.TransportError):
                url = f"{random.choice(self._urls)}/{inbox}"
                answer = self._client.post(url, headers={"Idempotency-Key": key}, json=body)
                if answer.status_code in _STORED:
                    return
                if answer.status_code not in _SEND_AGAIN:
                    self.wrong_answers.append(f"{key} was answered {answer.status_code}: {answer.text}")
            self._ended.wait(0.2)
