"""The job in DBOS: an async workflow of one step, whose id is the key. It is called directly, not queued."""

import asyncio

from dbos import DBOS, SetWorkflowID

from benchmarks.store.rival import DATABASE_URL, post_charge, serve


@DBOS.step()
async def charge(order: int) -> str:
    return await post_charge(order)


@DBOS.workflow()
async def payment(order: int) -> str:
    return await charge(order)


async def pay(key: str, order: int) -> str:
    with SetWorkflowID(key):
        return await payment(order)


if __name__ == "__main__":
    DBOS(
        config={
            "name": "orders",
            "system_database_url": DATABASE_URL,
            "log_level": "WARNING",
            # Each of these is faster than the default. A larger pool, or a workflow in threads, is not.
            "db_engine_kwargs": {"pool_pre_ping": False},
            "max_executor_threads": 8,
        }
    )
    DBOS.launch()
    asyncio.run(serve(pay))
