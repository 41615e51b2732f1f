"""Keeps a page of a listing to a size in bytes. The API server only counts its objects."""

import aiohttp

from controller.api.limits import MIB

_PAGE_BYTES = 4 * MIB
_SHRINK = 8


class PagedResponse(aiohttp.ClientResponse):
    page: bytes | None = None  # the body, if `Pager` has read it


class Pager:
    """A middleware for one collection. It asks again, for fewer objects, while a page is too large."""

    def __init__(self) -> None:
        self._limit: int | None = None

    async def __call__(
        self, request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
    ) -> aiohttp.ClientResponse:
        most = int(request.url.query.get("limit", 0))
        while most > 1:
            limit = min(self._limit or most, most)
            request.url = request.url.update_query(limit=limit)
            response = await send(request)
            assert isinstance(response, PagedResponse)
            if not response.ok or limit == 1:
                self._limit = limit + 1
                return response
            response.page = await _read_unless_large(response)
            if response.page is not None:
                self._limit = limit * 2 if len(response.page) < _PAGE_BYTES / 4 else limit
                return response
            self._limit = max(1, limit // _SHRINK)
        return await send(request)


async def _read_unless_large(response: aiohttp.ClientResponse) -> bytes | None:
    page = bytearray()
    try:
        async for chunk in response.content.iter_any():
            page += chunk
            if len(page) > _PAGE_BYTES:
                return None
        return bytes(page)
    finally:
        response.release()
