"""Finds the objects in the files, folders and standard input that `-f` names."""

import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from controller.api.base import JsonObject
from controller.api.problems import Invalid
from controller.cli.yaml_reader import Document, Unreadable, read_documents

_SUFFIXES = (".yaml", ".yml", ".json")


class Problem(NamedTuple):
    file: str
    line: int
    object: str | None
    message: str

    def __str__(self) -> str:
        return ": ".join(filter(None, [f"{self.file}:{self.line}", self.object, self.message]))


@dataclass(frozen=True)
class Manifest:
    file: str
    document: Document

    @property
    def body(self) -> JsonObject:
        body: JsonObject = self.document.value
        return body

    @property
    def kind(self) -> str:
        return str(self.body.get("kind") or "")

    @property
    def metadata(self) -> JsonObject:
        metadata = self.body.get("metadata")
        return metadata if isinstance(metadata, dict) else {}

    @property
    def title(self) -> str:
        return "/".join(str(part) for part in (self.kind.lower(), self.metadata.get("name")) if part)

    def in_namespace(self, default: str) -> JsonObject:
        """Its body as it would be applied."""
        namespace = self.metadata.get("namespace") or default
        return self.body | {"metadata": {"name": "generated"} | self.metadata | {"namespace": namespace}}

    def problem(self, error: Invalid) -> Problem:
        return Problem(self.file, self.document.line_of(error.path), self.title or None, str(error))


def read_sources(sources: Sequence[str]) -> Iterator[Manifest | Problem]:
    for source in sources:
        if source == "-":
            yield from _read("<stdin>", sys.stdin.buffer.read())
            continue
        for path in _files_in(Path(source)):
            try:
                yield from _read(str(path), path.read_bytes())
            except OSError as error:
                yield Problem(str(path), 1, None, f"cannot be read: {error.strerror}")


def _files_in(source: Path) -> list[Path]:
    if not source.is_dir():
        return [source]
    return sorted(
        path
        for path in source.rglob("*")
        if path.suffix.lower() in _SUFFIXES
        and not path.is_dir()
        and not any(part.startswith(".") for part in path.relative_to(source).parts)
    )


def _read(file: str, content: bytes) -> Iterator[Manifest | Problem]:
    try:
        for document in read_documents(content):
            yield from _objects_in(file, document)
    except Unreadable as error:
        yield Problem(file, error.line, None, str(error))


def _objects_in(file: str, document: Document) -> Iterator[Manifest | Problem]:
    match document.value:
        case None:
            return
        case {"kind": str(kind), "items": list(items)} if kind.endswith("List"):
            for index in range(len(items)):
                yield from _objects_in(file, document.part("items", index))
        case dict():
            yield Manifest(file, document)
        case _:
            yield Problem(file, document.line_of(()), None, "not a Kubernetes object: expected a map")
