"""What the store knows of each Inbox as a whole."""

from collections.abc import Mapping
from typing import NamedTuple

from controller.api.store_mark import StoreMark
from controller.backends.postgresql.database import Database, as_parameter
from controller.cluster.listing import Name

_LOOKED_AFTER_SECONDS = 10.0
# A check that says an Inbox is ours leaves at least this much of the claim.
TRUSTED_SECONDS = 0.7 * _LOOKED_AFTER_SECONDS

_TALLY = """
    SELECT * FROM (
        SELECT count(*) AS pending, count(DISTINCT lane) FILTER (WHERE is_waiting) AS lanes_waiting,
            coalesce({s}.clock() - min(opened_at), 0) AS oldest_pending_seconds,
            greatest({s}.clock() - min(due_at), 0) AS lag_seconds
        FROM {s}.records WHERE namespace = $1 AND inbox = $2 AND opened_at IS NOT NULL
    ) open, (
        SELECT count(*) FILTER (WHERE is_failed) AS dead_letters,
            count(*) FILTER (WHERE NOT is_shown) AS hidden
        FROM {s}.records WHERE namespace = $1 AND inbox = $2 AND (needs_person OR is_shown)
    ) attended"""


class Checked(NamedTuple):
    was_marked: bool  # so it may have keys that the cluster knows nothing of
    is_behind: bool  # the store has not reached its mark
    revision: int
    is_ours: bool  # this replica reads its source and writes its status


class Tally(NamedTuple):
    pending: int
    lanes_waiting: int
    oldest_pending_seconds: float
    lag_seconds: float
    dead_letters: int
    hidden: int


async def check_inboxes(database: Database, marks: Mapping[Name, StoreMark | None]) -> dict[Name, Checked]:
    """They go by their labels."""
    asked = [
        {"namespace": namespace, "inbox": inbox}
        | ({} if mark is None else {"is_waived": True} if mark.is_waived else {"mark": mark.wire()})
        for (namespace, inbox), mark in marks.items()
    ]
    found = await database.value(
        "SELECT {s}.check_inboxes($1, $2, $3)", as_parameter(asked), database.replica, _LOOKED_AFTER_SECONDS
    )
    return {(each.pop("namespace"), each.pop("inbox")): Checked(**each) for each in found}


async def give_up_inboxes(database: Database) -> None:
    await database.value("UPDATE {s}.inboxes SET claimed_until = 0 WHERE claimed_by = $1", database.replica)


async def pending_in(database: Database, inbox: Name) -> int:
    return (
        await database.value("SELECT pending FROM {s}.inboxes WHERE namespace = $1 AND inbox = $2", *inbox)
        or 0
    )


async def tally_of(database: Database, inbox: Name) -> Tally:
    return Tally(**(await database.rows(_TALLY, *inbox))[0])
