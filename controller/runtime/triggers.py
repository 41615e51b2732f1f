"""Turns what the watches report into passes. Of each object it keeps a hash and a phase."""

import json
import sys
import time
from collections import Counter
from contextlib import suppress
from typing import NamedTuple

from controller.api.base import JsonObject
from controller.api.dependencies import Named
from controller.api.names import CONTROL_ANNOTATIONS, Owner, OwnerKind
from controller.api.object_view import ObjectView
from controller.api.status import Phase
from controller.api.subject import Subject
from controller.backends.kubernetes.watched_receipts import WatchedReceipts
from controller.cluster.subscriptions import EventType
from controller.reconcile.reconciler import HELD_RECHECK_SECONDS, WatchHint
from controller.reconcile.services import Services
from controller.runtime.dependants import Dependants
from controller.runtime.work_queue import Chore, Key, Priority
from controller.runtime.workers import Workers

_SETTLED = (Phase.READY, Phase.SUCCEEDED, Phase.SUSPENDED)
# An Inbox's Template loses its last Operation again and again.
_RELEASE_DELAY_SECONDS = 2.0
_ENDS = (Phase.SUCCEEDED, Phase.FAILED)
# A newcomer's body is kept until its first pass, which saves that a read.
_MOST_NEWCOMERS, _LONGEST_NEWCOMER = 2000, 4096


class _Seen(NamedTuple):
    signature: int
    phase: str
    version: str
    at: float


def _signature(metadata: JsonObject) -> int:
    """What a person can change. The operator's own status writes leave it alone."""
    annotations = metadata.get("annotations") or {}
    requests = [annotations.get(name) for name in CONTROL_ANNOTATIONS]
    return hash((metadata["uid"], metadata.get("generation"), metadata.get("deletionTimestamp"), *requests))


def _is_echo(owner: Owner, before: _Seen, seen: _Seen) -> bool:
    # A write that was given up on can land late and lift an end, when no pass is due any more.
    is_reopened = owner.kind == "Operation" and before.phase in _ENDS and seen.phase not in _ENDS
    return before.signature == seen.signature and not is_reopened


def _could_repeat(receipt: JsonObject) -> bool:
    """As `recovery.could_repeat`, by the records. A thing with no lookup has no address but its id."""
    return any(
        record.get("action", "").startswith("once.")
        or ("birthplace" in (thing := record.get("thing", ())) and "addresses" not in thing)
        for record in receipt["spec"].get("records", ())
    )


class Triggers:
    def __init__(self, workers: Workers, dependants: Dependants, services: Services) -> None:
        self._services = services
        self._workers = workers
        self._dependants = dependants
        self._owners: dict[Owner, _Seen] = {}
        self._receipts = WatchedReceipts()
        self._newcomers: dict[Owner, str] = {}
        # Drift checks would slow the listing down, and no change is heard of until it ends.
        self._due_once_listed: set[Owner] = set()
        self._connections: dict[tuple[str, str], int] = {}
        self._used_namespaces: set[str] = set()
        self._lent: dict[Owner, Owner] = {}  # by the same owner without its lender, which an edit can change
        self._template_of: dict[Owner, Chore] = {}
        self._users: Counter[Chore] = Counter()

    def notice(self, kind: str, event_type: EventType, body: JsonObject) -> None:
        namespace, name = sys.intern(body["metadata"]["namespace"]), body["metadata"]["name"]
        if event_type == "LISTED":
            self._services.listings.began(kind, namespace)
        if (
            kind in HELD_RECHECK_SECONDS
            and event_type != "DELETED"
            and (view := ObjectView(body)).is_deleting
            and view.is_held
        ):
            self._workers.wake(Chore(kind, namespace, name), Priority.FOLLOW_UP)
        match kind:
            case "Stack" | "Operation":
                owner = Owner.of(kind, namespace, name, body["spec"])
                if (before := self._lent.get(owner.unlent, owner.unlent)) != owner and before in self._owners:
                    self._notice_owner(before, "DELETED", {})
                self._notice_owner(owner, event_type, body)
            case "Receipt":
                self._notice_receipt(namespace, event_type, body)
            case "Connection":
                self._notice_connection(namespace, name, event_type, body["metadata"])
            case "Secret" | "ConfigMap" | "Template":
                self._wake_dependants(namespace, Named(kind, name))

    def listed(self, kind: str, namespace: str | None, began_at: float) -> None:
        """A listing has ended. The owners that it left out went while nothing was watching."""
        self._services.listings.ended(kind, namespace)
        for owner in [
            each for each in self._owners if each.kind == kind and namespace in (None, each.namespace)
        ]:
            if self._owners[owner].at < began_at:
                self._notice_owner(owner, "DELETED", {})
            elif owner in self._due_once_listed:
                self._workers.wake(owner, Priority.ROUTINE)
            self._due_once_listed.discard(owner)

    def start(self) -> None:
        """Before the watches start."""
        self._services.listings.expect(("Operation", "Receipt"))
        self._receipts = WatchedReceipts()
        self._services.holders.clear()
        self._services.lanes.clear()

    def clear(self) -> None:
        self._owners.clear()
        self._newcomers.clear()
        self._due_once_listed.clear()
        self._connections.clear()
        self._used_namespaces.clear()
        self._lent.clear()
        self._template_of.clear()
        self._users.clear()

    def priority_when_due(self, key: Key) -> Priority:
        seen = self._owners.get(key) if isinstance(key, Owner) else None
        return Priority.FOLLOW_UP if seen and seen.phase not in _SETTLED else Priority.ROUTINE

    def take_hint(self, owner: Owner) -> WatchHint | None:
        seen, text = self._owners.get(owner), self._newcomers.pop(owner, None)
        return (
            WatchHint(seen.version, seen.at, Subject(owner, json.loads(text)) if text else None)
            if seen
            else None
        )

    def phases(self) -> Counter[tuple[OwnerKind, str, str]]:
        return Counter((owner.kind, owner.namespace, seen.phase) for owner, seen in self._owners.items())

    def _notice_owner(self, owner: Owner, event_type: EventType, body: JsonObject) -> None:
        self._newcomers.pop(owner, None)
        subject = Subject(owner, body)
        if next_in_lane := self._services.lanes.notice(owner, None if event_type == "DELETED" else subject):
            self._workers.wake(next_in_lane, Priority.CHANGE)
        self._wake_dependants(owner.namespace, Named(owner.kind, owner.name))
        self._notice_template_use(owner, None if event_type == "DELETED" else subject)
        if event_type == "DELETED":
            self._owners.pop(owner, None)
            self._workers.wake(owner, Priority.FOLLOW_UP)
            return
        metadata, status = body["metadata"], body.get("status") or {}
        before = self._owners.get(owner)
        phase = sys.intern(status.get("phase") or "New")
        seen = self._owners[owner] = _Seen(
            _signature(metadata), phase, metadata.get("resourceVersion", ""), time.monotonic()
        )
        if (before and _is_echo(owner, before, seen)) or subject.is_at_rest:
            return
        if subject.is_newcomer and len(self._newcomers) < _MOST_NEWCOMERS:
            self._keep_newcomer(owner, body)
        is_old_news = (
            event_type == "LISTED"
            and before is None
            and status.get("observedGeneration") == metadata["generation"]
        )
        priority = self.priority_when_due(owner) if is_old_news else Priority.CHANGE
        if priority is Priority.ROUTINE:
            self._due_once_listed.add(owner)
        else:
            self._workers.wake(owner, priority)

    def _notice_template_use(self, owner: Owner, subject: Subject | None) -> None:
        if owner.lender and subject:
            self._lent[owner.unlent] = owner
        elif owner.lender:
            self._lent.pop(owner.unlent, None)
        before = self._template_of.pop(owner, None)
        if subject and subject.template_name and not subject.has_ended:
            self._template_of[owner] = Chore("Template", owner.home, subject.template_name)
            self._users[self._template_of[owner]] += 1
        if before:
            self._users[before] -= 1
            if not self._users[before]:
                del self._users[before]
                self._workers.wake_after(before, _RELEASE_DELAY_SECONDS)

    def _keep_newcomer(self, owner: Owner, body: JsonObject) -> None:
        managers = [{"manager": each.get("manager")} for each in body["metadata"].get("managedFields", ())]
        metadata = body["metadata"] | {"managedFields": managers}
        with suppress(RecursionError):
            if len(text := json.dumps(body | {"metadata": metadata})) <= _LONGEST_NEWCOMER:
                self._newcomers[owner] = text

    def _notice_receipt(self, namespace: str, event_type: EventType, body: JsonObject) -> None:
        if event_type != "DELETED" and namespace not in self._used_namespaces and _could_repeat(body):
            # A pass notes this only for an owner's first run, which leaves out edits and earlier releases.
            self._used_namespaces.add(namespace)
            self._workers.wake(Chore("Namespace", namespace, namespace), Priority.FOLLOW_UP)
        if (receipt := self._receipts.notice(body, event_type == "DELETED")) is None:
            return
        owner = receipt.owner
        self._services.holders.notice(receipt, is_deleted=event_type == "DELETED")
        self._services.lanes.notice_receipt(receipt, is_deleted=event_type == "DELETED")
        if event_type == "DELETED":
            return
        if event_type != "MODIFIED" or receipt.spec.get("store", {}).get("isWaived"):
            self._wake_dependants(namespace, Named("Receipt", owner.receipt_name))
        if receipt.forget_request is not None:
            self._workers.wake(owner, Priority.CHANGE)
        elif owner in self._owners:
            return  # the owner's own passes, and its deletion, look after the Receipt
        elif receipt.is_deleting:
            self._workers.wake(owner, Priority.FOLLOW_UP)
        elif (due_at := receipt.due_at) is not None:
            # Keys kept for an Inbox can be many, and none needs a pass before it expires.
            self._workers.wake_after(owner, max(0, due_at - self._services.clock()))

    def _notice_connection(
        self, namespace: str, name: str, event_type: EventType, metadata: JsonObject
    ) -> None:
        before = self._connections.pop((namespace, name), None)
        if event_type != "DELETED":
            self._connections[namespace, name] = _signature(metadata)
        if event_type == "DELETED" or before != self._connections[namespace, name]:
            self._wake_dependants(namespace, Named("Connection", name))

    def _wake_dependants(self, namespace: str, named: Named) -> None:
        for owner in self._dependants.of(namespace, named):
            self._workers.wake_for_dependency(owner)
