"""What well-known APIs say in an error's body or headers, where the status alone would mislead."""

import re
from collections.abc import Mapping
from contextlib import suppress

from controller.api.base import Json, JsonObject, moment_of
from controller.api.http_dates import http_date, unix_seconds

RATE_LIMIT_CODES = frozenset(
    {
        *("rateLimitExceeded", "userRateLimitExceeded", "RATE_LIMIT_EXCEEDED"),  # Google, with 403
        *("Throttling", "ThrottlingException", "ThrottledException", "RequestThrottled"),  # AWS, with 400
        *("RequestThrottledException", "RequestLimitExceeded", "TooManyRequestsException"),
        "ProvisionedThroughputExceededException",
        *("RATE_LIMITED", "RATE_LIMIT", "THROTTLED"),  # GraphQL, with 200
    }
)
CREDENTIAL_CODES = frozenset(
    {
        *("ExpiredToken", "ExpiredTokenException", "InvalidToken", "InvalidClientTokenId"),  # AWS
        *("InvalidAccessKeyId", "UnrecognizedClientException", "AuthFailure", "RequestExpired"),
        *("SignatureDoesNotMatch", "InvalidSignatureException", "RequestTimeTooSkewed"),
        *("UNAUTHENTICATED", "invalid-jwt"),  # GraphQL
    }
)

_LIMIT_PREFIXES = ("x-ratelimit-", "x-rate-limit-", "ratelimit-")
NUMBER = re.compile(r"[0-9]+(\.[0-9]+)?")
_XML_CODE = re.compile(r"<Error>.{0,200}?<Code>(\w+)</Code>", re.DOTALL)


def _member(value: Json, name: str) -> Json:
    return value.get(name) if isinstance(value, dict) else None


def _maps_in(value: Json) -> list[JsonObject]:
    return [each for each in value if isinstance(each, dict)] if isinstance(value, list) else []


def graphql_errors(body: Json) -> list[JsonObject]:
    return _maps_in(_member(body, "errors"))


def graphql_codes(body: Json) -> set[str]:
    return {
        str(error.get("type") or _member(error.get("extensions"), "code")) for error in graphql_errors(body)
    }


def refusal_codes(status: int, headers: Mapping[str, str], body: Json, text: str) -> set[str]:
    """The codes of an answer by which the target turned the whole request away."""
    if status >= 500 or _member(body, "data") is not None:
        return set()
    # An error with a path comes from a field that was being executed.
    if any(error.get("path") for error in graphql_errors(body)):
        return set()
    if status < 400:
        # Beside other fields, `errors` may list the items of a batch that failed.
        is_graphql = isinstance(body, dict) and body.keys() <= {"data", "errors", "extensions"}
        return graphql_codes(body) if is_graphql else set()
    google = _member(body, "error")
    reasons = _maps_in(_member(google, "errors")) + _maps_in(_member(google, "details"))
    aws = headers.get("x-amzn-errortype") or str(_member(body, "__type"))
    return {
        *graphql_codes(body),
        *(str(each.get("reason")) for each in reasons),
        aws.partition(":")[0].rpartition("#")[2],
        *_XML_CODE.findall(text),
    }


def limit_header(headers: Mapping[str, str], name: str) -> str | None:
    return next((headers[key] for prefix in _LIMIT_PREFIXES if (key := prefix + name) in headers), None)


def seconds_until(when: str, now: float) -> float | None:
    """`when` is a date, a number of seconds, or a Unix time in seconds or milliseconds."""
    if NUMBER.fullmatch(when):
        number = unix_seconds(float(when))
        # The two readings lie decades apart, so the nearer is the one that is meant.
        return min(number, number - now, key=abs)
    with suppress(ValueError, OverflowError):
        return moment_of(when) - now
    return moment - now if (moment := http_date(when)) else None
