"""The record store in etcd: one Receipt object for each owner, written against its resourceVersion.

An owner with a lender has its Receipt in the lender's namespace. In its own it has a signpost: an empty
Receipt under the usual name, which says where the real one is. So one name never has two Receipts, however
its `template` is edited.
"""

import asyncio
import hashlib
from collections.abc import AsyncIterator, Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from cachetools import LRUCache

from controller.api.base import JsonObject
from controller.api.canonical import size_of
from controller.api.dependencies import Named
from controller.api.limits import MIB
from controller.api.names import API_VERSION, CONSENT, FINALIZER, FORGET, GROUP, PAGE_OF_LABEL, Owner
from controller.api.problems import Forbidden, Invalid, Stale
from controller.api.receipt import OwnerName
from controller.api.store_mark import StoreMark, mark_in, marked, way_out
from controller.backends.kubernetes import pages
from controller.backends.kubernetes.pages import Records
from controller.cluster.client import METADATA_LIST, OPERATOR, Cluster, ClusterError, Rejected, path_of
from controller.cluster.objects import Object, each_in, swap
from controller.engine.journal import Needs, Receipt
from controller.ports import KeptElsewhere

FEWEST_IN_A_PAGE = 32

_NEEDS_PREFIX = f"needs.{GROUP}/"
_CACHED_BYTES = 4 * MIB
_READS_AT_ONCE = 8
# A page has no time of its own, but the schema asks for one.
_NO_TIME = "1970-01-01T00:00:00Z"


class _Stored(NamedTuple):
    body: JsonObject
    pages: Mapping[str, Records]


def _hashed(name: str) -> str:
    return hashlib.sha256(name.encode()).hexdigest()[:32]


def _needs_label(named: Named) -> str:
    return _NEEDS_PREFIX + _hashed(named.name if named == ("Connection", named.name, "") else str(named))


def _needs_labels(owner: Owner, needs: Needs) -> dict[str, str]:
    """One for each object that the Receipt needs to delete something, as seen from where it is kept."""
    places = (named.place(owner) for named in sorted(needs.others))
    return {
        _needs_label(named if namespace == owner.home else named._replace(namespace=namespace)): ""
        for namespace, named in places
    }


def owner_of(body: JsonObject) -> Owner:
    named, kept_in = body["spec"]["owner"], body["metadata"]["namespace"]
    namespace = named.get("namespace", kept_in)
    return Owner(named["kind"], namespace, named["name"], None if namespace == kept_in else kept_in)


def receipt_path(owner: Owner) -> str:
    return path_of("Receipt", owner.home, owner.receipt_name)


def page_names(body: JsonObject) -> list[str]:
    return [page["name"] for page in body["spec"].get("pages", ())]


def archives_in(spec: JsonObject) -> set[str]:
    return {each["page"] for each in spec.get("archives", ())}


def _referred_to(spec: JsonObject) -> set[str]:
    return {page["name"] for page in spec.get("pages", ())} | archives_in(spec)


def receipt_from(body: JsonObject, found: Mapping[str, Records], owner: Owner | None = None) -> Receipt:
    """`found` has those of its pages that are at hand."""
    metadata, spec, names = body["metadata"], body["spec"], page_names(body)
    present = {name: found[name] for name in names if name in found}
    if names and len(present) == len(names):
        spec = {field: value for field, value in spec.items() if field != "pages"}
        spec["records"] = pages.merged(present.values(), spec.get("records", ()))
    return Receipt(
        owner=owner or owner_of(body),
        spec=spec,
        uid=metadata["uid"],
        revision=metadata["generation"],
        forget_request=(metadata.get("annotations") or {}).get(FORGET),
        consent=(metadata.get("annotations") or {}).get(CONSENT),
        is_deleting="deletionTimestamp" in metadata,
        missing=[name for name in names if name not in present],
        token=_Stored(body, present),
    )


def page_spec(owner: Owner, records: Sequence[JsonObject]) -> JsonObject:
    named = OwnerName.of(owner).wire()
    return {"format": 2, "owner": named, "startedAt": _NO_TIME, "isPage": True, "records": list(records)}


def signpost_spec(owner: Owner) -> JsonObject:
    return page_spec(owner.unlent, []) | {"keptIn": owner.lender}


async def post_receipt(
    cluster: Cluster, namespace: str, metadata: JsonObject, spec: JsonObject
) -> JsonObject:
    body = {"apiVersion": API_VERSION, "kind": "Receipt", "metadata": metadata, "spec": spec}
    return await swap(cluster, "POST", path_of("Receipt", namespace), body, "application/json")


class ClusterReceipts:
    def __init__(self, cluster: Cluster, new_id: Callable[[], str]) -> None:
        self._cluster = cluster
        self._new_id = new_id
        # Pages that were made for a commit which is not known to have succeeded.
        self._unconfirmed: LRUCache[Owner, set[str]] = LRUCache(1000)
        self._cached: LRUCache[tuple[Owner, str], Records] = LRUCache(
            _CACHED_BYTES, getsizeof=lambda page: size_of(list(page.values()))
        )

    def _object(self, receipt: Receipt) -> Object:
        return Object(self._cluster, "Receipt", receipt.token.body)

    async def load(self, owner: Owner) -> Receipt | None:
        receipt = None
        while body := await self._cluster.get(OPERATOR, receipt_path(owner)):
            if owner.lender is None and "keptIn" in body["spec"]:
                raise KeptElsewhere(owner, body["spec"]["keptIn"])
            if receipt and receipt.token.body["metadata"] == body["metadata"]:
                return receipt
            if not (receipt := await self._with_pages(body, owner)).missing:
                return receipt
        if owner.lender and (usual := await self._under_usual_name(owner)) and not _points_to(usual, owner):
            raise KeptElsewhere(owner, usual.body["spec"].get("keptIn"))
        return None

    async def has_object(self, owner: Owner) -> bool:
        return await self._cluster.get(OPERATOR, receipt_path(owner)) is not None

    async def is_pointed_to(self, owner: Owner) -> bool:
        """By its signpost."""
        return bool((usual := await self._under_usual_name(owner)) and _points_to(usual, owner))

    async def _under_usual_name(self, owner: Owner) -> Object | None:
        return await Object.read(self._cluster, "Receipt", owner.namespace, owner.unlent.receipt_name)

    async def _with_pages(self, body: JsonObject, owner: Owner) -> Receipt:
        names, found = page_names(body), dict[str, Records]()
        for start in range(0, len(names), _READS_AT_ONCE):
            some = names[start : start + _READS_AT_ONCE]
            read = await asyncio.gather(*(self._page(owner, name) for name in some))
            found |= {name: page for name, page in zip(some, read, strict=True) if page is not None}
        return receipt_from(body, found, owner)

    async def _page(self, owner: Owner, name: str) -> Records | None:
        if (page := self._cached.get((owner, name))) is not None:
            return page
        body = await self._cluster.get(OPERATOR, path_of("Receipt", owner.home, name))
        if body is None or not body["spec"].get("isPage") or owner_of(body) != owner:
            return None
        page = self._cached[owner, name] = pages.keyed(body["spec"]["records"])
        return page

    async def create(self, owner: Owner, spec: JsonObject, needs: Needs) -> Receipt:
        if owner.lender:
            await self._put_up_signpost(owner)
        return await self.create_only(owner, spec, needs)

    async def create_only(self, owner: Owner, spec: JsonObject, needs: Needs) -> Receipt:
        """With no signpost."""
        # No owner reference and none of the owner's labels, so that nothing prunes it with its owner.
        finalizers = [FINALIZER] if needs.itself else []
        metadata = {
            "name": owner.receipt_name,
            "labels": _needs_labels(owner, needs),
            "finalizers": finalizers,
        }
        return receipt_from(await post_receipt(self._cluster, owner.home, metadata, spec), {}, owner)

    async def put_under_usual_name(self, owner: Owner, spec: JsonObject) -> None:
        """In place of whatever is there, for a move."""
        if (usual := await self._under_usual_name(owner)) is None:
            await self.create_only(owner.unlent, spec, Needs())
        else:
            await usual.replace({"/spec": spec} | _metadata_changes(usual, owner, Needs()))

    async def _put_up_signpost(self, owner: Owner) -> None:
        metadata = {"name": owner.unlent.receipt_name}
        try:
            await post_receipt(self._cluster, owner.namespace, metadata, signpost_spec(owner))
        except Stale:
            if not await self.is_pointed_to(owner):
                raise

    async def archive(self, owner: Owner, records: Sequence[JsonObject]) -> str:
        name = f"page-{self._new_id()}"
        self._unconfirmed.setdefault(owner, set()).add(name)
        try:
            await self.put_page(owner, name, records)
        except Forbidden:
            self._unconfirmed.get(owner, set()).discard(name)
            raise
        return name

    async def put_page(self, owner: Owner, name: str, records: Sequence[JsonObject]) -> None:
        metadata = {"name": name, "labels": {PAGE_OF_LABEL: _hashed(owner.receipt_name)}}
        await post_receipt(self._cluster, owner.home, metadata, page_spec(owner, records))

    async def mark_as_copy(self, receipt: Receipt, mark: StoreMark) -> Receipt:
        stored = self._object(receipt)
        await stored.replace({"/spec": marked(stored.body["spec"], mark)})
        return receipt_from(stored.body, receipt.token.pages, receipt.owner)

    async def recall(self, receipt: Receipt, name: str) -> Sequence[JsonObject] | None:
        if (page := await self._page(receipt.owner, name)) is not None:
            return list(page.values())
        latest = await self.load(receipt.owner)
        if latest is None or latest.revision != receipt.revision:
            raise Stale(receipt.owner.receipt_name)
        return None

    async def commit(self, receipt: Receipt, spec: JsonObject, needs: Needs) -> Receipt:
        owner, stored, before = receipt.owner, self._object(receipt), receipt.token.body["spec"]
        kept: Mapping[str, Records] = {}
        is_small = not receipt.token.pages and len(spec.get("records", ())) < FEWEST_IN_A_PAGE
        if not (receipt.missing or is_small):
            spec, kept = await self._split(receipt, spec)
        if _referred_to(spec):
            spec = spec | {"format": max(2, spec["format"])}
        await stored.replace({"/spec": spec} | _metadata_changes(stored, owner, needs))
        # No earlier write can land any more, so what this one does not list is never listed.
        await self._discard(
            owner, (_referred_to(before) | self._unconfirmed.pop(owner, set())) - _referred_to(spec)
        )
        return receipt_from(stored.body, kept, owner)

    async def _split(self, receipt: Receipt, spec: JsonObject) -> tuple[JsonObject, dict[str, Records]]:
        kept, new_page, loose = pages.lay_out(
            spec.get("records", ()), receipt.spec.get("records", ()), receipt.token.pages, FEWEST_IN_A_PAGE
        )
        listed = [page for page in receipt.token.body["spec"].get("pages", ()) if page["name"] in kept]
        if new_page:
            try:
                name = await self.archive(receipt.owner, new_page)
            except Forbidden:  # by a quota, or in a namespace that is being deleted
                loose += new_page
            else:
                kept[name] = self._cached[receipt.owner, name] = pages.keyed(new_page)
                listed.append({"name": name, "size": size_of(new_page)})
        return (spec | {"pages": listed, "records": loose} if listed else spec), kept

    async def _discard(self, owner: Owner, names: Iterable[str]) -> None:
        """A page that stays behind does no harm, and goes with its Receipt."""
        for name in sorted(names):
            with suppress(ClusterError):
                await self._cluster.request(OPERATOR, "DELETE", path_of("Receipt", owner.home, name), body={})

    async def close_request(self, receipt: Receipt) -> Receipt:
        stored = self._object(receipt)
        await stored.mark({FORGET: None, CONSENT: None})
        return receipt_from(stored.body, receipt.token.pages, receipt.owner)

    async def delete(self, receipt: Receipt) -> None:
        owner, stored, names = receipt.owner, self._object(receipt), []
        # One that is being deleted and is not held may be gone already, with a successor in its place.
        if receipt.spec["format"] != 1 and (stored.is_held or not receipt.is_deleting):
            # Listed first, since the write that follows proves that they are not a successor's.
            path, label = (
                path_of("Receipt", owner.home),
                f"{PAGE_OF_LABEL}={_hashed(owner.receipt_name)}",
            )
            names = [
                page["metadata"]["name"]
                async for page in each_in(self._cluster, path, label, accept=METADATA_LIST)
            ]
        await stored.mark(held=False)
        if not receipt.is_deleting:
            await stored.delete()
        await self._discard(owner, names)
        if owner.lender and (usual := await self._under_usual_name(owner)) and _points_to(usual, owner):
            await usual.delete()

    async def each(self, namespace: str | None) -> AsyncIterator[Receipt]:
        try:
            async for body in each_in(self._cluster, path_of("Receipt", namespace)):
                if not body["spec"].get("isPage"):
                    yield await self._with_pages(body, owner_of(body))
        except Rejected as error:
            if error.status != 404:  # the CRDs are not installed
                raise

    async def needing(self, namespace: str, named: Named) -> AsyncIterator[Owner]:
        async for body in each_in(self._cluster, path_of("Receipt", namespace), _needs_label(named), page=1):
            yield owner_of(body)


class OwnReceipts(ClusterReceipts):
    """For an operator that has no store, and so must not go by the copy of a store's record."""

    async def load(self, owner: Owner) -> Receipt | None:
        if (receipt := await super().load(owner)) is None or (mark := mark_in(receipt.spec)) is None:
            return receipt
        if not mark.is_waived:
            raise Invalid(
                f"Receipt {owner.receipt_name} is kept in a store, and the operator has none, so nothing was "
                f"sent. {way_out(owner.home)}"
            )
        # From its next write on it is the copy of nothing, and counts if it meets that store again.
        return replace(receipt, spec=marked(receipt.spec, StoreMark(is_waived=True)))


def _points_to(signpost: Object, owner: Owner) -> bool:
    return bool(signpost.body["spec"].get("keptIn") == owner.lender)


def _metadata_changes(stored: Object, owner: Owner, needs: Needs) -> JsonObject:
    changes: JsonObject = {}
    if (finalizers := stored.finalizers_for(needs.itself)) is not None:
        changes["/metadata/finalizers"] = finalizers
    current = stored.metadata.get("labels") or {}
    labels = {key: value for key, value in current.items() if not key.startswith(_NEEDS_PREFIX)}
    if (labels := labels | _needs_labels(owner, needs)) != current:
        changes["/metadata/labels"] = labels
    return changes
