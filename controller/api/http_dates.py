"""The dates and times in HTTP headers."""

from datetime import UTC
from email.utils import parsedate_to_datetime
from functools import lru_cache

_FIRST_IN_MILLISECONDS = 1e11  # as seconds it would be in the year 5138, and as milliseconds it is in 1973


def unix_seconds(number: float) -> float:
    """Of a Unix time in seconds or in milliseconds."""
    return number / 1000 if number >= _FIRST_IN_MILLISECONDS else number


@lru_cache(maxsize=4)  # the API server sends the same one for a whole second
def http_date(text: str) -> float | None:
    try:
        moment = parsedate_to_datetime(text)
        return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    except (ValueError, OverflowError):
        return None
