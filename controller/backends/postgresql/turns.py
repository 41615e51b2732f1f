"""Lanes in the store. The statement that opens or ends a row also says whose turn it is."""

from collections.abc import Awaitable, Callable
from decimal import Decimal

from controller.api.names import Owner
from controller.api.place import Place
from controller.backends.postgresql.records import Records
from controller.backends.postgresql.rows import Row


class StoredTurns:
    """Implements `Turns`."""

    def __init__(self, records: Records, row_of: Callable[[Owner], Awaitable[Row]]) -> None:
        self._records = records
        self._row_of = row_of

    async def enter(self, owner: Owner, place: Place) -> str | None:
        row = await self._row_of(owner)
        # One that is not open has yet to be given a row, or to have its retry recorded.
        return None if row.opened_at and not row.is_waiting else "`fixpoint inbox get` shows the first"

    async def superseding(self, owner: Owner, place: Place) -> Decimal | None:
        return await self._records.superseding(owner, place)

    def has_run(self, owner: Owner, place: Place) -> None:
        """The commit that ends it sets its version."""
