"""One line for each record, as JSON or text, holding nothing that could quote a secret.

Libraries put URLs, SQL parameters and whole objects in their messages and exceptions. So only our own
loggers follow the chosen level, a library's message is shown without its arguments, and an exception is
shown with its text only if its type is known not to quote data.
"""

import asyncio
import json
import logging
import traceback
from typing import Any

from controller.api.base import timestamp
from controller.cluster.client import ClusterError

_OURS = "controller"
_FIELDS = ("owner", "step", "key")
_QUOTES_NO_DATA = (ClusterError, AttributeError, ImportError, NameError, RecursionError)


def configure(level: str, style: str) -> None:
    logging.logThreads = logging.logProcesses = logging.logMultiprocessing = False  # no line shows them
    handler = logging.StreamHandler()
    handler.setFormatter(JsonFormatter() if style == "json" else TextFormatter())
    logging.basicConfig(
        level=max(logging.WARNING, logging.getLevelName(level.upper())), handlers=[handler], force=True
    )
    logging.getLogger(_OURS).setLevel(level.upper())
    # kopf formats bodies and responses into its messages. The watches report their own failures.
    logging.getLogger("kopf").setLevel(logging.CRITICAL + 1)
    # It logs each failure to connect as an error. The Inbox or the step says why.
    logging.getLogger("aiormq.connection").setLevel(logging.CRITICAL + 1)
    logging.captureWarnings(True)


def report_loop_error(_: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
    """asyncio's own report would print the task and its exception in full."""
    if "asyncgen" in context:
        return  # kopf leaves its generators half closed when it is stopped between two events
    message = context["message"].partition("(")[0]  # a callback's arguments follow
    logging.getLogger(__name__).error("%s", message, exc_info=context.get("exception"))


def printable(line: str) -> str:
    """Escapes what would let a target's words start a line of their own, or drive the terminal."""
    return "".join(each if each.isprintable() else repr(each)[1:-1] for each in line)


def describe_exception(error: BaseException) -> str:
    parts: list[str] = []
    cause: BaseException | None = error
    while cause is not None and len(parts) < 5:
        text = f": {cause}" if isinstance(cause, _QUOTES_NO_DATA) else ""
        parts.append("".join([*traceback.format_tb(cause.__traceback__), type(cause).__name__, text]))
        cause = cause.exceptions[0] if isinstance(cause, BaseExceptionGroup) else cause.__cause__
    return "\ncaused by\n".join(parts)


def _entry(record: logging.LogRecord) -> dict[str, str]:
    if record.name.partition(".")[0] == _OURS:
        message = record.getMessage()
    else:
        message = record.msg if isinstance(record.msg, str) else type(record.msg).__name__
    entry = {
        "time": timestamp(record.created, "milliseconds"),
        "level": record.levelname.lower(),
        "logger": record.name,
        "message": message,
    }
    entry |= {name: str(value) for name in _FIELDS if (value := getattr(record, name, None))}
    if record.exc_info and record.exc_info[1]:
        entry["exception"] = describe_exception(record.exc_info[1])
    return entry


class JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return json.dumps(_entry(record))


class TextFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        entry = _entry(record)
        fields = "".join(f" {name}={entry[name]}" for name in _FIELDS if name in entry)
        line = printable(f"{entry['time']} {entry['level'].upper():7} {entry['message']}{fields}")
        return f"{line}\n{entry['exception']}" if "exception" in entry else line
