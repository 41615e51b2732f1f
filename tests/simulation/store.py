"""A real PostgreSQL as the store, on virtual time: each statement runs at once, at the world's own time.

A schedule is one transaction that is rolled back. So statements never overlap here; `make chaos` has that.
"""

import functools
import secrets
import sys

import psycopg

from controller.backends.postgresql import database
from controller.backends.postgresql.address import StoreAddress
from controller.backends.postgresql.database import Database, StoreError
from controller.backends.postgresql.rows import Row
from controller.cluster import tasks
from controller.cluster.clock import ServerClock
from controller.inbox import moving_in, showing, standing
from controller.runtime import row_workers

_POLLS = (
    (row_workers, "POLL_SECONDS"),
    (row_workers, "SWEEP_SECONDS"),
    (row_workers, "RENEW_SECONDS"),
    (standing, "_CHECK_SECONDS"),
    (showing, "_ROUND_SECONDS"),
    (moving_in, "_RETRY_SECONDS"),
)
_LONGEST_POLL = 100


@functools.cache
def _session(url):
    """With a schema of this process's own."""
    schema = f"simulated_{secrets.token_hex(4)}"
    session = psycopg.connect(url, cursor_factory=psycopg.RawCursor, prepare_threshold=0)
    session.execute(database.migration(schema, 1), prepare=False)
    clock = f"CREATE OR REPLACE FUNCTION {schema}.clock() RETURNS float8 LANGUAGE sql"
    session.execute(f"{clock} AS $$ SELECT current_setting('world.now')::float8 $$")
    session.commit()
    return session, schema


class SimulatedStore:
    def __init__(self, world, url, patches):
        self.watchers = []  # called with a Row before and after; either may be None
        self.rows = {}
        self._world = world
        self._session, self.schema = _session(url)
        self._polls = {poll: getattr(*poll) for poll in _POLLS}
        for poll, seconds in self._polls.items():
            patches.setattr(*poll, seconds)
        self._pacer = None
        patches.setattr(tasks.log, "exception", lambda *_, **__: world.fail(sys.exception()))
        world.api.watchers.append(lambda *_: self._pace())
        self._pace()

    def close(self):
        self._session.rollback()

    def _pace(self, idle=0):
        """Polls get rarer while nothing happens, or a quiet hour would take thousands of statements."""
        if self._pacer:
            self._pacer.cancel()
        for poll, seconds in self._polls.items():
            setattr(*poll, max(seconds, min(idle, _LONGEST_POLL)))
        if idle < _LONGEST_POLL:
            self._pacer = self._world.loop.call_later(idle + 1, self._pace, 2 * idle + 1)

    def _value(self, statement, parameters=None):
        cursor = self._session.execute(statement, parameters)
        row = cursor.fetchone() if cursor.rownumber is not None else None
        return row and row[0]

    def run(self, statement, parameters):
        if statement == f'SELECT "{self.schema}".clock()':
            return self._world.now
        if "SKIP LOCKED" in statement and "ORDER BY" in statement and not self._is_any_due():
            return None  # most statements are such polls
        if any(word in statement for word in (".clock()", ".write(", ".check_inboxes(")):
            self._value("SELECT set_config('world.now', $1, true)", [repr(self._world.now)])
        found = self._value(statement, parameters or None)
        if found and any(word in statement for word in (".write(", "UPDATE", "DELETE")):
            self._notice_changes()
        return found

    def _is_any_due(self):
        times = ((row.due_at, row.expires_at, row.operation and row.gone_at) for row in self.rows.values())
        return any(time and time <= self._world.now for each in times for time in each)

    def _notice_changes(self):
        found = self._value(f"SELECT json_agg(r ORDER BY name) FROM {self.schema}.records r") or ()
        before, self.rows = self.rows, {(row := Row(**each)).key: row for each in found}
        for key in before | self.rows:
            if (was := before.get(key)) != (row := self.rows.get(key)):
                self._world.trace("row", row or f"{key} gone")
                for watcher in self.watchers:
                    watcher(was, row)
        self._pace()


class SimulatedDatabase(Database):
    """With fate between a process and the store."""

    def __init__(self, process, own_skew):
        world = process.world
        super().__init__(StoreAddress(world.store.schema, {}))
        self.replica = world.random.randbytes(4).hex()
        self.id = world.store.run(f"SELECT id FROM {world.store.schema}.store", ())
        self.clock = ServerClock(lambda: world.now + own_skew, world.loop.time)
        self.clock.observe(world.now, 0, resolution=0)
        self._process = process

    async def _execute(self, statement, parameters):
        process, world = self._process, self._process.world
        is_write = ".write(" in statement
        # Polls are most of the statements, and would draw most of the faults.
        is_exposed = is_write or "LIMIT 1" in statement or world.random.random() < 0.2
        await (process.yield_to_fate() if is_exposed else process.wait_until_thawed())
        if world.is_down("store"):
            raise StoreError("connection refused")
        if is_write and world.chance(0.5):
            world.loop.call_later(world.random.uniform(0, 20), world.store.run, statement, parameters)
            raise StoreError("timed out")
        found = world.store.run(statement, parameters)
        if is_exposed:
            if world.chance(0.5):
                raise StoreError("connection reset")
            await process.yield_to_fate(on_the_way_back=True)
        return found
