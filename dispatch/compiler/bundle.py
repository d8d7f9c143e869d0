"""The content that travels with a plan. It is the user's, so it is never rewritten: a secret in it is refused."""

import os
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from dispatch.model.contract.role import Role
from dispatch.model.errors import BadInput, Problem, listed
from dispatch.model.security.scrub import Scrubber, holds_secret, is_written_credential, scrub_credentials
from dispatch.settings import Settings
from dispatch.snapshots import folders
from dispatch.snapshots.git.pinning import GitSource, pin
from dispatch.snapshots.project_files import ProjectFiles
from dispatch.snapshots.snapshot import take_snapshot
from dispatch.snapshots.spool import BlobSpool
from dispatch.validation import Place, spell_place

_SHOWN_PATHS = 5
_DATE = re.compile(r"(?<=[:=])\d{4}-\d\d-\d\d(?![\d-])")


class Bundle:
    def __init__(self, settings: Settings, scrubber: Scrubber, shell: Mapping[str, str] = os.environ) -> None:
        """`shell` has the variables with which git fetches."""
        self.blobs = BlobSpool()
        self.warnings: list[Problem] = []
        self._scrubber = scrubber
        self._shell = shell
        self._files = ProjectFiles(settings.project, settings.state_paths, self._scrubber)
        self._vet_file = folders.refusing_secrets(self._scrubber)
        # So that stages which name the same ref get the same commit, even if it moves meanwhile.
        self._pinned: dict[GitSource, str] = {}

    @classmethod
    def here(cls, settings: Settings, roles: Collection[Role]) -> "Bundle":
        """For a run that has this command's variables."""
        settings.check_env_files()
        return cls(settings, settings.scrubber(roles))

    @property
    def left_out(self) -> list[Path]:
        return self._files.left_out

    def pack_folder(self, folder: Path) -> str:
        """A folder that is handed to a stage. A parameter may be a file, which then comes in a folder of its own."""
        if not folder.is_dir():
            only = iter([(folder.name, folder.resolve())])
            return folders.pack_entries(folder.parent, only, self.blobs.put, self._vet_file)
        self._files.withheld.clear()
        found = self._files.of_handed_folder(folder)
        entries = ((path.relative_to(folder).as_posix(), entry) for path, entry in found)
        reference = folders.pack_entries(folder, entries, self.blobs.put, self._vet_file)
        if self._files.withheld:
            self._report_withheld(folder, is_empty=not folders.files_in(self.blobs.read(reference)))
        return reference

    def pin(self, source: GitSource, file: str, place: Place) -> str:
        """A git folder that is handed to a stage."""
        if source not in self._pinned:
            try:
                self._pinned[source], warnings = pin(source, self.blobs.put, self._vet_file, self._shell)
            except BadInput as error:
                raise BadInput(Problem(self._scrubber.prose(str(error)), file, spell_place(place))) from None
            self.warnings += [Problem(warning, file, spell_place(place)) for warning in warnings]
        return self._pinned[source]

    def pack_rows(self, rows: bytes, file: str, place: Place) -> str:
        """The items of a `for_each`, as JSON lines."""
        if found := self._scrubber.find(rows):
            variable, position = found
            number = rows.count(b"\n", 0, position) + 1
            raise BadInput(Problem(f"row {number} {holds_secret(variable)}", file, spell_place(place)))
        return folders.pack_bytes(rows, self.blobs.put)

    def pack_file(self, name: str, content: bytes) -> str:
        return folders.pack_chunks(self._vet_file(Path(name), [content]), self.blobs.put)

    def pack_workflow(self, text: str, file: str) -> str:
        """A workflow's own text, comments and all."""
        reference = self.pack_file(file, text.encode())
        scrubbed = self._scrubber.instruction(text)
        if scrubbed != text:
            line = os.path.commonprefix([text, scrubbed]).count("\n") + 1  # noqa: RUF071  (it is no path)
            message = "holds a credential, which must not be stored. Put it in a variable, and name that."
            raise BadInput(Problem(message, file, f"line {line}"))
        return reference

    def with_snapshot(
        self,
        role: Role,
        named: Iterable[str | Path],
        code_folders: Iterable[str | Path],
        excluded: Iterable[str | Path],
    ) -> Role:
        snapshot = take_snapshot(named, code_folders, excluded, self._files, self.blobs.put, self._vet_file)
        return Role.model_validate(role.model_dump() | {"snapshot": snapshot})

    def instruction(self, text: str, file: str, place: Place = ()) -> str:
        """Keys get pasted into instructions and goals. They are hidden there, and the user is told."""
        scrubbed = self._scrubber.instruction(text)
        if scrubbed != text:
            message = "a credential in it is replaced by [REDACTED]. Pass it in a variable instead."
            self.warnings.append(Problem(message, file, spell_place(place)))
        return scrubbed

    def holds_credential(self, text: str) -> bool:
        # With its date, "rotate-token:2031-05-17" would have the shape of one.
        undated = _DATE.sub("", text)
        return bool(self._scrubber.find_in(text)) or scrub_credentials(undated) != undated

    def vet_data(self, value: Any, file: str, place: Place = ()) -> None:
        """Raises BadInput if the value of a secret variable is anywhere in it."""
        if self._scrubber.find_in(value):
            for where, text in _texts(value, place):
                if variable := self._scrubber.find_in(text):
                    raise BadInput(Problem(holds_secret(variable), file, spell_place(where)))

    def vet_settings(self, value: Any, file: str, place: Place) -> None:
        """Unlike data, a setting may also be a credential that no variable holds."""
        self.vet_data(value, file, place)
        for where, text in _texts(value, place):
            key = next(part for part in reversed(where) if isinstance(part, str))
            if is_written_credential(key, text):
                message = "is a credential, which must not be stored. Put it in a variable, and name that."
                raise BadInput(Problem(message, file, spell_place(where)))

    def _report_withheld(self, folder: Path, *, is_empty: bool) -> None:
        withheld = [str(path.relative_to(folder)) for path in self._files.withheld]
        shown = listed(withheld, _SHOWN_PATHS)
        message = f"is handed over without what is private or ignored by git: {shown}"
        if is_empty:
            advice = "That leaves no file. Track them in git, or give the role a mount."
            raise BadInput(Problem(f"{message}. {advice}", str(folder)))
        self.warnings.append(Problem(message, str(folder)))


def _texts(value: Any, place: Place) -> Iterator[tuple[Place, str]]:
    if isinstance(value, dict):
        for key, inner in value.items():
            yield (*place, ""), str(key)
            yield from _texts(inner, (*place, str(key)))
    elif isinstance(value, list | tuple):
        for index, inner in enumerate(value):
            yield from _texts(inner, (*place, index))
    elif isinstance(value, str):
        yield place, value
