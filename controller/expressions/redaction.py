"""Keeps secret values out of what is stored and shown, even when a target echoes them, whole or in part."""

import hashlib
import re
from collections.abc import Callable, Iterator, Sequence
from copy import copy

from cachetools import LRUCache, cached

from controller.api.base import Json
from controller.api.limits import KIB
from controller.expressions import secret_text
from controller.expressions.fragments import FRAGMENT, AnyFragment, WholeBlocks
from controller.expressions.secret_text import SHORTEST_ANYWHERE, SHORTEST_LEAK, spellings_of

REDACTED = "[redacted]"

# What is worked out from a secret takes about a thousand times its length.
_MOST_SHARED_CHARACTERS = 4 * KIB

_TOKEN_LIKE = re.compile(
    rf"(?<![\w+=-])(?!\d{{4}}-\d\d-)(?=[\w+=-]*(?:\d|[a-z][A-Z]|[A-Z]{{2}}[a-z]))(?=[\w+=-]*[A-Za-z])"
    rf"[\w+=-]{{{FRAGMENT},}}",
    re.ASCII,
)


def mark_of(value: str, key: str) -> str:
    """Recognises the value without holding it. Only with the key can a guess be tested."""
    hashed = hashlib.blake2b(value.encode(errors="replace"), digest_size=6, key=key.encode()[:64])
    return f"{len(value)}:{hashed.hexdigest()}"


def _occurrences(text: str, form: str) -> Iterator[tuple[int, int]]:
    start = text.find(form)
    while start >= 0:
        yield start, start + len(form)
        start = text.find(form, start + 1)


def _scalars(value: Json) -> Iterator[Json]:
    pending = [value]
    while pending:
        value = pending.pop()
        if isinstance(value, dict):
            pending += [*value, *value.values()]
        elif isinstance(value, list | tuple):
            pending += value
        else:
            yield value


class _Spellings:
    """All that some secrets can be recognised by."""

    def __init__(self, secrets: Sequence[str], is_probed: bool) -> None:
        self.learned: list[str] = []
        self.secrets: set[str] = set()
        self.forms: set[str] = set()
        self.telling_forms: set[str] = set()
        self.fragments = WholeBlocks() if is_probed else AnyFragment()
        self.learn(secrets)

    def learn(self, secrets: Sequence[str]) -> None:
        forms: set[str] = set()
        for secret in secrets:
            for part in secret_text.parts_of(secret) - self.secrets:
                self.secrets.add(part)
                length = len(part.strip())
                spellings = spellings_of(part) if length >= SHORTEST_ANYWHERE else set()
                forms |= spellings
                if length >= SHORTEST_LEAK:
                    self.telling_forms |= spellings
            forms.update(*map(spellings_of, secret_text.possible_parts_of(secret)))
        self.fragments.learn(secrets, self.secrets, forms - self.forms)
        self.forms |= forms
        self.learned += secrets

    def is_leak(self, scalar: Json) -> bool:
        if isinstance(scalar, bool) or scalar is None:
            return False
        text = str(scalar)
        if not isinstance(scalar, str) and len(text) < SHORTEST_ANYWHERE:
            return False
        return text.strip() in self.secrets or any(map(text.__contains__, self.telling_forms))


@cached(LRUCache(_MOST_SHARED_CHARACTERS, getsizeof=lambda shared: 1 + sum(map(len, shared.learned))))
def _shared_spellings(secrets: tuple[str, ...], is_probed: bool) -> _Spellings:
    """They must learn no more."""
    return _Spellings(secrets, is_probed)


class _Secrets:
    """Their spellings are worked out on first use, and shared with others that have just the same secrets."""

    def __init__(self, is_probed: bool) -> None:
        self._is_probed = is_probed
        self._added: set[str] = set()
        self._unread: list[str] = []
        self._spellings: _Spellings | None = None
        self._is_shared = True

    def add(self, secret: str) -> None:
        if secret not in self._added:
            self._added.add(secret)
            self._unread.append(secret)

    @property
    def spellings(self) -> _Spellings:
        if self._spellings is None:
            self._spellings = _shared_spellings(tuple(self._unread), self._is_probed)
        elif self._unread:
            if self._is_shared:
                self._spellings, self._is_shared = _Spellings(self._spellings.learned, self._is_probed), False
            self._spellings.learn(self._unread)
        self._unread.clear()
        return self._spellings


class Redactor:
    def __init__(self, public: Callable[[], str] = str, is_probed: bool = False) -> None:
        """`public` gives text that anyone may read, such as the spec.

        `is_probed` says that someone who may not know the secrets can choose text and see what is hidden.
        """
        self._public = public
        self._secrets = _Secrets(is_probed)
        self._forgotten: dict[tuple[int, str], set[str]] = {}  # marks, by length and key
        self._also_told: Redactor | None = None

    def also_telling(self, other: "Redactor") -> "Redactor":
        """The same redactor, except that what is added through this one is added to `other` too."""
        view = copy(self)
        view._also_told = other
        return view

    def add(self, secret: str) -> None:
        if self._also_told:
            self._also_told.add(secret)
        self._secrets.add(secret)

    def add_forgotten(self, mark: str, key: str) -> None:
        """A value that has been replaced, and of which only a mark is left."""
        self._forgotten.setdefault((int(mark.partition(":")[0]), key), set()).add(mark)

    def redact(self, text: str) -> str:
        if text.strip() in self._secrets.spellings.secrets:
            return REDACTED
        kept: list[str] = []
        position = 0
        # Secrets may overlap, so all are found before any is replaced. An earlier mark stays one mark.
        for start, end in sorted([*self._spans_of_known(text), *self._spans_of_forgotten(text)]):
            if start >= position:
                kept += [text[position:start], REDACTED]
            position = max(position, end)
        return "".join(kept) + text[position:]

    def _spans_of_known(self, text: str) -> Iterator[tuple[int, int]]:
        known = self._secrets.spellings
        for form in (REDACTED, *known.forms):
            yield from _occurrences(text, form)
        yield from known.fragments.spans_in(text)
        for secret in known.secrets:
            if len(secret) < SHORTEST_ANYWHERE:
                as_value = rf"""(?:["'=]|Bearer |:(?={re.escape(secret)}@))({re.escape(secret)})(?!\w)"""
                yield from (match.span(1) for match in re.finditer(as_value, text))

    def _spans_of_marked(self, text: str) -> Iterator[tuple[int, int]]:
        for (length, key), marks in self._forgotten.items():
            for start in range(len(text) - length + 1):
                if mark_of(text[start : start + length], key) in marks:
                    yield start, start + length

    def _spans_of_forgotten(self, text: str) -> Iterator[tuple[int, int]]:
        yield from self._spans_of_marked(text)
        # A mark knows only the whole value as it was, so whatever could be a part of it goes too.
        for match in _TOKEN_LIKE.finditer(text) if self._forgotten else ():
            if match.group() not in self._public():
                yield match.span()
        # And if its key has gone with its Secret, only its length is left to go by.
        for length in {length for length, _ in self._forgotten if length >= FRAGMENT}:
            for match in re.finditer(rf"""(?<![\w-])(?=([^\s"']{{{length}}})(?![\w-]))""", text):
                if match.group(1) not in self._public():
                    yield match.span(1)

    def redact_value(self, value: Json) -> Json:
        if isinstance(value, str):
            return self.redact(value)
        if isinstance(value, dict):
            return {self.redact_value(key): self.redact_value(member) for key, member in value.items()}
        if isinstance(value, list | tuple):
            return [self.redact_value(member) for member in value]
        return REDACTED if self.leaks(value) else value

    def leaks(self, value: Json) -> bool:
        """Whether anything in the value equals a secret, or contains one that is not short."""
        known = self._secrets.spellings
        return bool(known.secrets) and any(map(known.is_leak, _scalars(value)))

    def leaks_part(self, value: Json, public: str = "") -> bool:
        """Whether it holds a secret, or a long part of one that is not public anyway."""
        if self.leaks(value):
            return True
        text = "\0".join(each for each in _scalars(value) if isinstance(each, str))
        if any(end - start >= SHORTEST_LEAK for start, end in self._spans_of_marked(text)):
            return True
        found = self._secrets.spellings.fragments.private_runs_in(text)
        return any(run not in public and run not in self._public() for run in found)
