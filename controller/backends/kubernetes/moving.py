"""Moves a Receipt to the namespace whose Connections its owner has come to use.

Whoever does this vouches for what it says was done. The calls that it has recorded are left behind, since
they were written for other Connections, and perhaps by hand. The next pass records its own, and until
then a deletion stalls.
"""

from controller.api.base import JsonObject
from controller.api.names import Owner
from controller.api.problems import Invalid
from controller.api.receipt import LEFT_BEHIND, OwnerName, Record
from controller.api.store_mark import StoreMark
from controller.backends.kubernetes.receipts import ClusterReceipts, signpost_spec
from controller.engine.journal import Journal, Needs, Receipt, lacking_page


def _without_calls(record: Record) -> Record:
    run, undo = (each and each.replace(call=None) for each in (record.run, record.undo))
    if (thing := record.thing) and thing.needs_cleanup:
        thing = thing.replace(delete_call=LEFT_BEHIND, delete_template=None)
    return record.replace(run=run, undo=undo, thing=thing)


async def _spec_for(store: ClusterReceipts, receipt: Receipt, owner: Owner) -> JsonObject:
    journal = Journal(receipt.owner, receipt, 0)
    if journal.flaw:
        raise Invalid(journal.flaw)
    if journal.has_outstanding_calls:
        raise Invalid("one of its calls has no outcome yet. Put the spec back and settle that first")
    pages: dict[str, str] = {}
    for page in dict.fromkeys(archive.page for archive in journal.header.archives):
        if (stored := await store.recall(receipt, page)) is None:
            raise Invalid(lacking_page(receipt.owner, page))
        pages[page] = await store.archive(owner, [_without_calls(Record(**each)).wire() for each in stored])
    for record in journal:
        journal.put(_without_calls(record))
    archives = [archive.replace(page=pages[archive.page]) for archive in journal.header.archives]
    journal.amend(owner=OwnerName.of(owner), archives=archives, needs=[], template=None)
    if journal.header.store:
        journal.amend(store=StoreMark(is_waived=True))  # so that the store takes it over
    return journal.next_write().spec


async def move_receipt(store: ClusterReceipts, receipt: Receipt, owner: Owner) -> None:
    """The new one is written first, and counts from then on."""
    spec = await _spec_for(store, receipt, owner)
    if owner.lender:
        await store.create_only(owner, spec, Needs())
    await store.put_under_usual_name(owner, signpost_spec(owner) if owner.lender else spec)
    if receipt.owner.lender:
        await store.delete(receipt)
