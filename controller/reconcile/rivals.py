"""Whether another Stack holds the thing that a step names.

An address is not always enough to tell: two accounts of one API each have their own `/settings`.
"""

from collections.abc import Iterable
from urllib.parse import urlsplit

from controller.api.canonical import digest
from controller.api.problems import BackendError, Invalid, Waiting
from controller.api.sql import family_of
from controller.connections.link import Link
from controller.reconcile.access import Access
from controller.reconcile.holders import Holding
from controller.reconcile.visit import Visit


async def know_all_holders(visit: Visit) -> None:
    services = visit.services
    if services.listings.are_watched:
        await services.listings.complete("Receipt")
    else:
        await services.holders.load(services.receipts, visit.owner.namespace)


def rivals_of(visit: Visit, ours: Holding, link: Link | None) -> list[Holding]:
    rivals = visit.services.holders.rivals(ours)
    # Secrets, objects and SQLite files belong to a namespace.
    if link is None or (link.spec.sql and family_of(link.spec.sql.url.partition(":")[0]) == "sqlite"):
        rivals = [rival for rival in rivals if rival.owner.namespace == ours.owner.namespace]
    return sorted(rivals, key=lambda rival: rival.rank, reverse=True)


async def sees_the_same(visit: Visit, ours: Holding, rival: Holding, link: Link | None) -> bool:
    """False if it logs in as someone else, to whom the address may mean another thing."""
    if rival.login != ours.login:
        return False
    if link is None or link.spec.http is None or rival.connection is None:
        return True
    logins, key = visit.services.holders.logins, (rival.owner.namespace, rival.connection)
    if (theirs := logins.get(key)) is None:
        try:
            theirs = _login_of(await Access(visit.services, key[0]).link(key[1], ("http",)))
        except (Invalid, Waiting, BackendError):
            return True
        logins[key] = theirs
    return theirs == _login_of(link)


def _login_of(link: Link) -> str:
    assert link.spec.http is not None
    http, url = link.spec.http, urlsplit(link.spec.http.url)
    others = http.model_dump(include={"headers", "basic_auth", "oauth2", "tls"})
    return digest([url.username, url.password, url.query, others])


async def outranking(visit: Visit, ours: Holding, rivals: Iterable[Holding]) -> Holding | None:
    """Of Stacks that have all recorded the thing as theirs, the one to which this one must give way."""
    for rival in () if ours.is_own else rivals:
        is_ahead = rival.is_seen and not rival.is_own and rival.rank > ours.rank
        # A Receipt outlives its Stack.
        if is_ahead and await visit.services.owners.exists(rival.owner):
            return rival
    return None


def held_by(rival: Holding) -> str:
    return f"step {rival.step} of Stack {rival.owner.namespace}/{rival.owner.name}"
