"""Keeps a page of a listing to a size in bytes. The API server only counts its objects."""

import aiohttp

from controller.api.limits import MIB

_PAGE_BYTES = 4 * MIB
_FIRST_LIMIT = 32
_STEP = 8


class PagedResponse(aiohttp.ClientResponse):
    page: bytes | None = None  # the body, if `Pager` has read it


class Pager:
    """A middleware for one collection. It asks again, for fewer objects, while a page is too large."""

    def __init__(self) -> None:
        self._limit = _FIRST_LIMIT

    async def __call__(
        self, request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
    ) -> aiohttp.ClientResponse:
        most = int(request.url.query.get("limit", 0))
        while most > 1:
            limit = min(self._limit, most)
            request.url = request.url.update_query(limit=limit)
            # Until a page has come whole. One that is too large may also just time out.
            self._limit = max(1, limit // _STEP)
            response = await send(request)
            assert isinstance(response, PagedResponse)
            if not response.ok:
                return response
            if limit == 1:
                self._limit = 2
                return response
            response.page = await _read_unless_large(response)
            if response.page is not None:
                fits = limit * _PAGE_BYTES // (2 * len(response.page) + 1)
                self._limit = max(1, min(fits, limit * _STEP))
                return response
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
