"""The child process that runs CEL: a JSON request on each line of stdin, an answer on each line of stdout.

Requests come in batches. An empty line ends a batch, and another ends the answers to its first few.

CEL bounds neither its time nor its memory, and a crash in it is a crash of the process.
"""

import json
import os
import resource
import signal
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from itertools import takewhile
from typing import Any

from cel_expr_python import cel  # type: ignore[import-untyped]
from cel_expr_python.ext import (  # type: ignore[import-untyped]
    ext_bindings,
    ext_encoders,
    ext_lists,
    ext_math,
    ext_optional,
    ext_strings,
)

from controller.api.limits import MAX_RESPONSE_BYTES, MIB
from controller.expressions.cel_values import Converter

# After this much of either, the rest of a batch waits for its next turn.
_TURN_SECONDS = 0.01
_TURN_BYTES = MIB
_NESTED = "its data is nested too deeply"
_NOT_UNICODE = "it meets text that is not valid Unicode"
_HUGE = (
    "a whole number that does not fit in 64 bits can only be passed on, tested with == or given to string()"
)
# An overload for DYN compiles, but is never chosen when the expression runs.
_ANY_TYPE = (
    "NULL",
    "BOOL",
    "INT",
    "UINT",
    "DOUBLE",
    "STRING",
    "BYTES",
    "LIST",
    "MAP",
    "TIMESTAMP",
    "DURATION",
)

_converter = Converter()


def _function(
    name: str, run: Callable[[Any], Any], takes: tuple[str, ...], gives: cel.Type
) -> cel.FunctionDecl:
    # CEL turns whatever is raised here into an error value, and keeps only its text.
    def call(argument: Any) -> Any:
        try:
            return run(argument)
        except MemoryError:
            os._exit(1)
        except RecursionError:
            reason = _NESTED
        except UnicodeError:
            reason = _NOT_UNICODE
        except ValueError as error:
            reason = str(error)
        raise ValueError(f"in {name}(), {reason}")

    overloads = [
        cel.Overload(f"{name}_{each}", gives, [getattr(cel.Type, each)], impl=call) for each in takes
    ]
    return cel.FunctionDecl(name, overloads)


@lru_cache(maxsize=64)
def _environment(variables: tuple[str, ...]) -> cel.Env:
    extensions = [
        ext_bindings.ExtBindings(),
        ext_encoders.ExtEncoders(),
        ext_lists.ExtLists(),
        ext_math.ExtMath(),
        ext_optional.ExtOptional(),
        ext_strings.ExtStrings(),
    ]
    functions = [
        _function("json.encode", _converter.encode, _ANY_TYPE, cel.Type.STRING),
        _function("json.decode", _converter.decode, ("STRING",), cel.Type.DYN),
    ]
    return cel.NewEnv(
        variables=dict.fromkeys(variables, cel.Type.DYN), extensions=extensions, functions=functions
    )


@lru_cache(maxsize=512)
def _compiled(source: str, program: str, variables: tuple[str, ...]) -> cel.Expression:
    # The source goes first, so that an error is about what the user wrote.
    compiled = _environment(variables).compile(source)
    return compiled if program == source else _environment(variables).compile(program)


def _run(request: dict[str, Any]) -> Any:
    expression = _compiled(request["source"], request["program"], tuple(request["variables"]))
    if request["data"] is None:
        return None
    _converter.start(request["data"])
    result = expression.eval(data=request["data"])
    # Most errors are returned, and would pass for text.
    if result.type() == cel.Type.ERROR:
        error = result.plain_value()
        is_about_huge = _converter.huge and "overload" in error and "bytes" in error
        raise ValueError(_HUGE if is_about_huge else error)
    return _converter.out_of_cel(result.plain_value())


def answer(line: bytes) -> str:
    started = time.process_time()
    try:
        outcome = {"value": _run(json.loads(line))}
    except RecursionError:
        outcome = {"error": _NESTED}
    except UnicodeError:
        outcome = {"error": _NOT_UNICODE}
    except (ValueError, RuntimeError, TypeError, OverflowError, SystemError) as error:
        # The binding wraps what goes wrong inside a list or a map.
        cause = error.__cause__ or error
        if isinstance(cause, MemoryError) or "MemoryError" in str(cause):
            raise MemoryError from None
        outcome = {"error": str(cause)}
    text = json.dumps({**outcome, "seconds": time.process_time() - started}, sort_keys=True)
    if len(text) > 3 * MAX_RESPONSE_BYTES:  # escapes take up to three times the room of UTF-8
        return json.dumps(
            {"error": f"the result is over the limit of {MAX_RESPONSE_BYTES // MIB} MiB", "seconds": 1}
        )
    return text


def _answer_first_of(batch: list[bytes], cpu_seconds: float) -> None:
    turn_ends, written = time.process_time() + _TURN_SECONDS, 0
    for line in batch:
        # Processor time, so that a busy machine fails no expression. The signal kills, even inside CEL.
        signal.setitimer(signal.ITIMER_PROF, cpu_seconds)
        reply = answer(line)
        signal.setitimer(signal.ITIMER_PROF, 0)
        print(reply, flush=True)  # at once, so that the parent can tell which request ended this process
        written += len(reply)
        if written > _TURN_BYTES or time.process_time() > turn_ends:
            return


def serve(cpu_seconds: float, memory_bytes: int) -> None:
    """Answer until stdin closes, which it does when the parent ends. Passing a limit ends this process."""
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with suppress(ValueError):  # macOS has no such limit, and a lower one may be in force already
        resource.setrlimit(resource.RLIMIT_AS, (memory_bytes, memory_bytes))
    signal.signal(signal.SIGPROF, signal.SIG_DFL)
    _compiled("1", "1", ()).eval(data={})
    # Why it cannot start belongs in the log. What it says later could quote data.
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stderr.fileno())
    print("ready", flush=True)
    while batch := list(takewhile(lambda line: line != b"\n", sys.stdin.buffer)):
        _answer_first_of(batch, cpu_seconds)
        print(flush=True)
