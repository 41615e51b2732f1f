"""The record store for owners that are objects: a row that counts, and its copy as a Receipt.

The copy is what the command line and the watches read, and it holds finalizers and requests as on etcd. It
is written after the row and before anything is sent, with a mark that names the store and the row's revision.
So an operator with no store, another one or an older copy of it can tell that it knows too little.

A Receipt with no mark is imported: the row is written unconfirmed, and the Receipt is then marked by
compare-and-swap. Whoever else still writes that Receipt either comes first, and the import starts again, or
can no longer read it.
"""

from collections.abc import AsyncIterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from pydantic import ValidationError

from controller.api.base import JsonObject
from controller.api.canonical import canonical, same
from controller.api.dependencies import Named
from controller.api.names import Owner
from controller.api.problems import Invalid, Stale
from controller.api.receipt import Record
from controller.api.store_mark import StoreMark, mark_in, marked, unmarked, way_out
from controller.backends.kubernetes.receipts import ClusterReceipts, archives_in
from controller.backends.postgresql.history import StoreHistory
from controller.backends.postgresql.records import Records
from controller.backends.postgresql.rows import Row, declared_in, with_receipt
from controller.cluster.client import Rejected
from controller.engine.journal import Journal, Needs, Receipt
from controller.ports import KeptElsewhere, Owners

_MOST_TRIES = 5


class _Kept(NamedTuple):
    row: Row | None  # None until the Receipt can be imported
    copy: Receipt | None  # None where the API server allows none


def is_imported(receipt: Receipt) -> bool:
    return receipt.token.row is not None


def _receipt(owner: Owner, spec: JsonObject, row: Row | None, copy: Receipt | None) -> Receipt:
    seen = copy or Receipt(owner, spec, "", row.revision if row else 0)
    return replace(seen, spec=spec, token=_Kept(row, copy))


class StoredReceipts:
    def __init__(
        self, records: Records, copies: ClusterReceipts, owners: Owners, history: StoreHistory
    ) -> None:
        self._owners = owners
        self._records = records
        self._database = records.database
        self._copies = copies
        self._history = history

    async def load(self, owner: Owner) -> Receipt | None:
        for _ in range(_MOST_TRIES):
            with suppress(Stale):
                return await self._load(owner)
        raise Stale(owner.receipt_name)

    async def _load(self, owner: Owner) -> Receipt | None:
        # In this order, so that the row is never the older one.
        copy = await self._copies.load(owner)
        row = await self._records.read(owner)
        if copy is None and row.receipt:
            await self._history.enter(owner.home)
            row = await self._records.read(owner)
        mark = mark_in(copy.spec) if copy else None
        if copy and (lack := self._lack(mark, row)):
            await self._confirm_unchanged(copy)
            if mark is None or mark.is_waived:
                return await self._import(copy, row, overrides=mark is not None)
            if mark.id == self._database.id and not row.receipt and self._has_expired(copy):
                await self._copies.delete(copy)
                return None
            raise Invalid(f"Receipt {owner.receipt_name} {lack}, so nothing was sent. {way_out(owner.home)}")
        if (receipt := row.receipt_for(owner)) is None:
            return None
        if copy is None or copy.missing or mark != self._mark_for(row):
            needs = Journal(owner, receipt, 0).needs
            await self._copy_archives(receipt)
            copy = await self._write_copy(owner, receipt.spec, needs, row, copy)
        if row.is_unconfirmed:
            row = await self._records.write(row, {"is_unconfirmed": False})
        return _receipt(owner, receipt.spec, row, copy)

    def _mark_for(self, row: Row) -> StoreMark:
        return StoreMark(id=self._database.id, revision=row.receipt_revision or 0)

    def _lack(self, mark: StoreMark | None, row: Row) -> str | None:
        """Why the row cannot stand for a Receipt with this mark."""
        if mark is None or mark.id != self._database.id:
            return "is kept in another store than the operator has, which may be an empty one"
        if mark.revision > (row.receipt_revision or 0):
            return "is newer than the store, which may have been restored from a backup"
        return None

    def _has_expired(self, copy: Receipt) -> bool:
        return bool(copy.due_at and copy.due_at <= self._database.clock())

    async def _confirm_unchanged(self, copy: Receipt) -> None:
        """Then the row that was read in between is not the work of someone who has marked or deleted it."""
        latest = await self._copies.load(copy.owner)
        if latest is None or (latest.uid, latest.revision) != (copy.uid, copy.revision):
            raise Stale(copy.owner.receipt_name)

    async def _import(self, copy: Receipt, row: Row, overrides: bool) -> Receipt:
        owner, spec = copy.owner, unmarked(copy.spec)
        await self._check_entitled(owner, row)
        if row.receipt and not (row.is_unconfirmed or overrides or same(row.spec(), spec)):
            raise Invalid(
                f"Receipt {owner.receipt_name} was written without the store, which has other records of "
                f"this {owner.kind}, so nothing was sent. To go by the store, delete the Receipt"
            )
        if copy.missing or self._awaits_answer(spec):
            return _receipt(owner, copy.spec, None, copy)
        await self._history.enter(owner.home)
        pages = {name: await self._copies.recall(copy, name) for name in sorted(archives_in(spec))}
        columns = with_receipt(row, owner, spec, declared_in(row), self._database.clock())
        row = await self._records.write(
            row,
            columns | {"is_unconfirmed": True},
            {name: canonical(records) for name, records in pages.items() if records is not None},
        )
        copy = await self._copies.mark_as_copy(copy, self._mark_for(row))
        return _receipt(owner, spec, await self._records.write(row, {"is_unconfirmed": False}), copy)

    async def _check_entitled(self, owner: Owner, row: Row) -> None:
        """A row has one name for all namespaces, so a Receipt in one must not stand for another's."""
        if row.receipt and row.lender not in (None, owner.lender):
            former = owner._replace(lender=row.lender)
            if await self._copies.has_object(former):  # only someone with rights there can move it
                raise KeptElsewhere(owner, row.lender)
        if owner.lender and not (await self._copies.is_pointed_to(owner) or await self._owners.exists(owner)):
            raise Invalid(f"nothing in namespace {owner.namespace} names Receipt {owner.receipt_name}")

    def _awaits_answer(self, spec: JsonObject) -> bool:
        """The replica that made the call may be one that could not record its answer in a copy."""
        try:
            records = [Record.model_validate(each) for each in spec.get("records", ())]
        except ValidationError:
            return False
        runs = [run for record in records for run in (record.run, record.undo) if run]
        return any(run.awaiting_answer and (run.deadline or 0) > self._database.clock() for run in runs)

    async def _copy_archives(self, receipt: Receipt) -> None:
        for name in sorted(archives_in(receipt.spec)):
            if (records := await self._records.archived(receipt.owner, name)) is not None:
                with suppress(Stale, Rejected):
                    await self._copies.put_page(receipt.owner, name, records)

    async def _write_copy(
        self, owner: Owner, spec: JsonObject, needs: Needs, row: Row, copy: Receipt | None
    ) -> Receipt | None:
        """Stale if the cluster has a Receipt that is no copy. None if it has none, and allows none."""
        mark = self._mark_for(row)
        for _ in range(_MOST_TRIES):
            is_refused = False
            try:
                if copy:
                    return await self._copies.commit(copy, marked(spec, mark), needs)
                return await self._copies.create(owner, marked(spec, mark), needs)
            except Stale:
                pass
            except Rejected as error:
                # By a quota, or as the namespace is going or gone. That is said before any conflict.
                is_refused = copy is None and error.status in (403, 404)
                if not is_refused:
                    raise
            try:
                copy = await self._copies.load(owner)
            except KeptElsewhere:
                break
            if copy is None and is_refused:
                return None
            if copy and ((found := mark_in(copy.spec)) is None or found.id != mark.id):
                break
            if copy and found and found.revision >= mark.revision:
                if found == mark:
                    return copy
                break
        raise Stale(owner.receipt_name)

    async def create(self, owner: Owner, spec: JsonObject, needs: Needs) -> Receipt:
        await self._history.enter(owner.home)
        if await self._has_receipt(owner):
            raise Stale(owner.receipt_name)
        if (row := await self._records.read(owner)).receipt:
            raise Stale(owner.receipt_name)
        columns = with_receipt(row, owner, spec, declared_in(row), self._database.clock())
        row = await self._records.write(row, columns | {"is_unconfirmed": True})
        return _receipt(owner, spec, row, await self._write_copy(owner, spec, needs, row, None))

    async def _has_receipt(self, owner: Owner) -> bool:
        """A new row would have a higher revision than a copy that shows the store to be behind."""
        try:
            return await self._copies.load(owner) is not None
        except KeptElsewhere:
            return True

    async def commit(self, receipt: Receipt, spec: JsonObject, needs: Needs) -> Receipt:
        owner, (row, copy) = receipt.owner, receipt.token
        if row is None:
            copy = await self._copies.commit(copy, spec, needs)
            return _receipt(owner, copy.spec, None, copy)
        dropped = dict.fromkeys(archives_in(receipt.spec) - archives_in(spec))
        while True:
            columns = with_receipt(row, owner, spec, declared_in(row), self._database.clock())
            try:
                row = await self._records.write(row, columns, dropped)
                break
            except Stale:
                # Its lane, its claim or its Operation may be all that has changed.
                before, row = row, await self._records.read(owner)
                if row.receipt_revision != before.receipt_revision:
                    raise
        return _receipt(owner, spec, row, await self._write_copy(owner, spec, needs, row, copy))

    async def archive(self, owner: Owner, records: Sequence[JsonObject]) -> str:
        name = await self._copies.archive(owner, records)
        await self._records.add_page(owner, name, canonical(records))
        return name

    async def recall(self, receipt: Receipt, name: str) -> Sequence[JsonObject] | None:
        if (records := await self._records.archived(receipt.owner, name)) is not None:
            return records
        return await self._copies.recall(receipt.token.copy, name) if receipt.token.copy else None

    async def close_request(self, receipt: Receipt) -> Receipt:
        row, copy = receipt.token
        return _receipt(receipt.owner, receipt.spec, row, copy and await self._copies.close_request(copy))

    async def delete(self, receipt: Receipt) -> None:
        """Whoever deletes a copy, with its namespace for one, deletes no more than that."""
        row, copy = receipt.token
        if copy:
            await self._copies.delete(copy)
        if row and not (receipt.is_deleting or row.operation):
            await self._records.delete(row)

    async def each(self, namespace: str | None) -> AsyncIterator[Receipt]:
        async for copy in self._copies.each(namespace):
            yield replace(copy, spec=unmarked(copy.spec))

    def needing(self, namespace: str, named: Named) -> AsyncIterator[Owner]:
        return self._copies.needing(namespace, named)
