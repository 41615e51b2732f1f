"""Compares a folder with a history, with no I/O: what to record, what to run, and what is in the way."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from controller.actions.migrations.files import File, Key, Version, is_snapshot
from controller.actions.migrations.history import Entry, History, State
from controller.actions.migrations.statements import Statements
from controller.actions.migrations.takeover import BY_BASELINE, ToolHistory, entries_from, entries_up_to
from controller.api.canonical import digest
from controller.api.requests import Verdict
from controller.api.status import Phase
from controller.api.wording import first_few
from controller.connections.sql.lexer import Syntax

_BASELINES = (State.BASELINE, State.UNUSED_BASELINE)

# A row and what it is to become. None is a new row.
Rewrite = tuple[Entry | None, Entry]


@dataclass(frozen=True, slots=True)
class Question:
    """For a person. Each answer has its meaning, and the rows that record it."""

    phase: Phase
    message: str
    answers: Mapping[Verdict, tuple[str, Sequence[Rewrite]]] = field(default_factory=dict)
    about: Sequence[str] = ()  # what the message leaves out

    @property
    def name(self) -> str:
        return digest([self.message, list(self.about)])[-16:]


# What another tool or an old `baseline` says of such a database may be long out of date.
HISTORY_IS_GONE = Question(
    Phase.CONFLICT,
    "the history of this database is gone, though the database is not empty. Restore the history, or set"
    " `baseline` to the last version that it has had and then",
    {"retry": ("run the later files", [(None, Entry(None, "", State.UNUSED_BASELINE))])},
)


def _named(entries: Sequence[Entry]) -> str:
    return first_few([entry.file for entry in entries])


def _latest(entries: Sequence[Entry]) -> dict[Key, Entry]:
    return {entry.key: entry for entry in entries if entry.state in (State.APPLIED, State.REMOVED)}


@dataclass(frozen=True)
class Survey:
    files: Sequence[File]
    history: History
    syntax: Syntax
    baseline: Version | None = None
    tools: Sequence[ToolHistory] = ()
    is_empty: bool = False  # the database, apart from Fixpoint's tables
    is_busy: bool = False  # a session is applying a file now
    had_history: bool = False  # at an earlier observation

    @property
    def has_history(self) -> bool:
        return any(entry.state != State.UNFINISHED for entry in self.history.entries)

    def statements_of(self, file: File) -> Statements:
        return Statements.of(file, self.syntax, self.history.name)

    @cached_property
    def _by_key(self) -> dict[Key, File]:
        return {file.key: file for file in self.files}

    @cached_property
    def _is_new_baseline(self) -> bool:
        recorded = [entry.version for entry in self.history.entries if entry.state in _BASELINES]
        return self.baseline is not None and self.baseline.text not in recorded

    @cached_property
    def _tools(self) -> list[ToolHistory]:
        """A table that appears after Fixpoint began may have come in a dump, and be of other files."""
        sources = {entry.source for entry in self.history.entries if entry.state != State.UNFINISHED}
        return [each for each in self.tools if each.tool in sources or not sources]

    @cached_property
    def adopted(self) -> list[Entry]:
        """New rows for what was applied by other means."""
        entries = [entry for each in self._tools for entry in entries_from(each, self.files)]
        if self.baseline and self._is_new_baseline:
            if self.is_empty and not _latest(self.history.entries):
                return [Entry(self.baseline.text, "", State.UNUSED_BASELINE, source=BY_BASELINE)]
            later = [
                each for each in entries if not each.parsed_version or each.parsed_version > self.baseline
            ]
            entries = entries_up_to(self.baseline, self.files, BY_BASELINE) + later
        known = {
            (each.key, each.state in _BASELINES)
            for each in self.history.entries
            if each != self.history.unfinished
        }
        new = {(each.key, each.state in _BASELINES): each for each in entries}
        adopted = [entry for key, entry in new.items() if key not in known]
        last = self.history.unfinished
        # A file that is half done keeps its row, unless it is among these.
        is_held_up = last and (last.sent or (last.done and last.key not in _latest(adopted)))
        return [] if is_held_up else adopted

    @cached_property
    def _entries(self) -> list[Entry]:
        return [*self.history.entries, *self.adopted]

    @cached_property
    def _applied(self) -> dict[Key, Entry]:
        return _latest(self._entries)

    @cached_property
    def _unfinished(self) -> Entry | None:
        return None if self.adopted else self.history.unfinished

    @cached_property
    def _highest(self) -> Version | None:
        reached = (
            entry for entry in self._entries if entry.state not in (State.UNFINISHED, State.UNUSED_BASELINE)
        )
        return max(filter(None, (entry.parsed_version for entry in reached)), default=None)

    @cached_property
    def pending(self) -> list[File]:
        begun = self._unfinished.key if self._unfinished and self._unfinished.done else None
        snapshots = [file for file in self.files if is_snapshot(file.name)]
        is_new = self._highest is None and (begun is None or begun in (file.key for file in snapshots))
        first = snapshots[-1:] if is_new else []
        covering = [*(file.version for file in first)]
        covering += [entry.parsed_version for entry in self._applied.values() if is_snapshot(entry.file)]
        floor = max(filter(None, covering), default=None)

        def is_due(file: File) -> bool:
            entry = self._applied.get(file.key)
            if file.version is None:
                return entry is None or entry.checksum != file.checksum or file.key == begun
            return entry is None and not is_snapshot(file.name) and (floor is None or file.version > floor)

        return sorted([*first, *filter(is_due, self.files)], key=lambda file: file.key != begun)

    @property
    def version(self) -> str | None:
        """Once the pending files have run."""
        last = max(filter(None, [self._highest, *(file.version for file in self.pending)]), default=None)
        return last.text if last else None

    def done_of(self, file: File) -> int:
        """How many of its statements have taken effect."""
        last = self.history.unfinished
        return last.done if last and last.key == file.key else 0

    @cached_property
    def question(self) -> Question | None:
        if self.had_history and not (self.history.entries or self.is_empty):
            return HISTORY_IS_GONE
        return (
            self._about_doubt()
            or self._about_other_tool()
            or self._about_vanished()
            or self._about_edited()
            or self._about_half_done()
            or self._about_order()
        )

    def _about_doubt(self) -> Question | None:
        if (last := self._unfinished) is None or last.sent is None:
            return None
        at_rest = replace(last, sent=None, sent_checksum=None, note=None)
        past_it = replace(at_rest, done=last.sent, checksum=last.sent_checksum or "")
        return Question(
            Phase.IN_DOUBT,
            f"{last.file}: {last.note}. Check in the database whether it took effect, then",
            {
                "done": ("it did; go on after it", [(last, past_it)]),
                "retry": ("it did not, or you have undone it", [(last, at_rest)]),
            },
            [last.revision],
        )

    def _about_other_tool(self) -> Question | None:
        for each in self._tools:
            if each.failed is None or each.failed in self._applied or not self.pending:
                continue
            before = (file.version for file in self.files if file.version and file.version < each.failed)
            if self.baseline is None or self.baseline < max(before, default=self.baseline):
                name = file.name if (file := self._by_key.get(each.failed)) else f"version {each.failed.text}"
                return Question(
                    Phase.CONFLICT,
                    f"{each.tool} began {name} and did not finish, so a part of it may have taken effect."
                    " Finish or undo it by hand, and set `baseline` to the last version that is complete",
                )
        return None

    def _about_vanished(self) -> Question | None:
        applied = [entry for entry in self._applied.values() if entry.state == State.APPLIED]
        begun = [self._unfinished] if self._unfinished and self._unfinished.done else []
        if not (gone := [entry for entry in [*applied, *begun] if entry.key not in self._by_key]):
            return None
        removed = [(entry, replace(entry, state=State.REMOVED)) for entry in gone]
        return Question(
            Phase.CONFLICT,
            f"the database has had {_named(gone)}, which the ConfigMaps do not hold. Put that back, or",
            {"done": ("it was removed on purpose", removed)},
            [entry.file for entry in gone],
        )

    def _about_edited(self) -> Question | None:
        kept: list[Rewrite] = [
            (entry, replace(entry, file=file.name, checksum=file.checksum))
            for file in self.files
            if file.version
            and (entry := self._applied.get(file.key))
            and entry.state == State.APPLIED
            and entry.checksum != file.checksum
        ]
        if not kept:
            return None
        edited = [entry for _, entry in kept]
        return Question(
            Phase.CONFLICT,
            f"{_named(edited)} was edited after it was applied. Revert that and add a new file, or",
            {"done": ("the database needs no change", kept)},
            [entry.checksum for entry in edited],
        )

    def _about_half_done(self) -> Question | None:
        if (last := self._unfinished) is None or not last.done:
            return None
        statements = self.statements_of(file := self._by_key[last.key])
        if statements.checksums[last.done : last.done + 1] != [last.checksum]:
            why = "they have been edited since. Revert that, or"
        elif statements.session_after(last.done) is None:
            why = "the rest needs a value that they left in their session, which has ended"
        else:
            return None
        return Question(
            Phase.CONFLICT,
            f"the first {last.done} statement(s) of {file.name} have taken effect, and {why}",
            {
                "done": ("you have finished the file by hand", [(last, Entry.applied(file))]),
                "retry": ("you have undone them; run the whole file", [(last, replace(last, done=0))]),
            },
            [last.revision, file.checksum],
        )

    def _about_order(self) -> Question | None:
        file = next(iter(self.pending), None)
        if not (file and file.version and self._highest):
            return None
        # It may be a removed file under another name.
        removed = {entry.version for entry in self._entries if entry.state == State.REMOVED}
        if file.version > self._highest and file.version.text not in removed:
            return None
        if self._unfinished and self._unfinished.key == file.key:
            return None  # a person has let it run
        applied = Entry.applied(file)
        return Question(
            Phase.CONFLICT,
            f"{file.name} is out of order, as the database is at version {self._highest.text}."
            " Give it a later version, or",
            {
                "retry": ("run it now", [(None, replace(applied, state=State.UNFINISHED))]),
                "done": ("count it as applied", [(None, applied)]),
            },
            [file.checksum],
        )
