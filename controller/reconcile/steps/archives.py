"""Keeps a Receipt from filling up with the values of `per` that its steps have moved on from.

Their finished records are stored apart, whole, and the Receipt lists only the values. A step that goes back
to one of them gets its records back before its turn, and so finds that it has run.
"""

from collections.abc import Callable, Set

from controller.api.problems import Invalid, Stale, parse
from controller.api.receipt import Archive, Record
from controller.engine import records
from controller.reconcile.journal import Journal, lacking_page
from controller.reconcile.visit import Visit

FEWEST_RECORDS = 100


def is_needed(journal: Journal, step: str) -> bool:
    return bool(journal.header.archives) or len(journal.of_step(step)) >= FEWEST_RECORDS


def has_history(journal: Journal, step: str) -> bool:
    return any(each.step == step and not each.is_renamed for each in journal.header.archives)


def rename(journal: Journal, old: str, new: str) -> None:
    if has_history(journal, old):
        moving = [each for each in journal.header.archives if each.step == old and not each.is_renamed]
        staying = [each for each in journal.header.archives if each not in moving]
        left_behind = [each.but(is_renamed=True) for each in moving]
        journal.amend(archives=[*staying, *left_behind, *(each.but(step=new) for each in moving)])


async def put_away(visit: Visit, step: str, current: Set[str]) -> None:
    journal = visit.journal
    earlier = [each for each in journal.of_step(step) if each.per not in current and records.is_over(each)]
    if len(earlier) < FEWEST_RECORDS:
        return
    page = await visit.services.receipts.archive(visit.owner, [record.wire() for record in earlier])
    values = list(dict.fromkeys(record.per for record in earlier if record.per))
    for record in earlier:
        journal.drop(record.slot)
    journal.amend(archives=[*journal.header.archives, Archive(step=step, page=page, values=values)])


async def recall(visit: Visit, values: Set[str], is_wanted: Callable[[str], bool]) -> bool:
    """Bring back these values of the steps that are wanted. False if there were none."""
    journal, left, recalled = visit.journal, [], []
    for archive in journal.header.archives:
        wanted = values & set(archive.values) if is_wanted(archive.step) else set()
        recalled += (
            [record for record in await _read(visit, archive) if record.per in wanted] if wanted else []
        )
        if others := [value for value in archive.values if value not in wanted]:
            left.append(archive.but(values=others) if wanted else archive)
    for record in recalled:
        # A record that only keeps a round free gives way to one that has run, and takes its round along.
        known = journal[record.slot]
        newer = known if known.run and not record.run else record
        journal.put(newer.but(round=max(known.round, record.round)))
    journal.amend(archives=left)
    return bool(recalled)


async def _read(visit: Visit, archive: Archive) -> list[Record]:
    store, receipt = visit.services.receipts, visit.journal.receipt
    if (stored := await store.recall(visit.owner, archive.page)) is None:
        latest = await store.load(visit.owner)
        if not (latest and receipt and latest.revision == receipt.revision):
            raise Stale(visit.owner.receipt_name)
        raise Invalid(lacking_page(visit.owner, archive.page))
    found = [parse(Record, each).but(step=archive.step) for each in stored]
    return [records.left_by_rename(record) for record in found] if archive.is_renamed else found
