"""Fills a store with the keys of a long past, far faster than they could be sent."""

from psycopg import sql

from tests.testbed.postgres import Postgres
from tests.testbed.store import schema_of

# Names end in a hash, so new keys fall between these all over the index. Like any key that is past its
# `ttlAfterSuccess`, each has only its Receipt left.
_CHANGED = {
    "name": "left(name, -32) || md5(copy::text)",
    "operation": "NULL",
    "gone_at": "extract(epoch FROM now())",
}


def clone_finished_row(postgres: Postgres, store_url: str, count: int) -> None:
    records = sql.Identifier(schema_of(store_url), "records")
    with postgres.connect() as session:
        finished = sql.SQL("SELECT * FROM {} WHERE expires_at IS NOT NULL LIMIT 1").format(records)
        columns = [column.name for column in session.execute(finished).description]
        values = [sql.SQL(_CHANGED[name]) if name in _CHANGED else sql.Identifier(name) for name in columns]
        clone = sql.SQL("INSERT INTO {} SELECT {} FROM ({}) AS finished, generate_series(1, %s) AS copy")
        made = session.execute(clone.format(records, sql.SQL(", ").join(values), finished), [count]).rowcount
        if made != count:
            raise RuntimeError("The store has no finished row to clone")
        session.execute(sql.SQL("VACUUM ANALYZE {}").format(records))  # as autovacuum would have by now
