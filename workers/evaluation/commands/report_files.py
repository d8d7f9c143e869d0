"""The files that `--report`, `--markdown` and `--junit` ask for."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import permutations
from pathlib import Path
from typing import TYPE_CHECKING

from dispatch import BadInput, Problem, check_report_file, write_report
from dispatch.commands import say
from workers.evaluation.config.sections import shown_path
from workers.evaluation.results.findings import Findings

if TYPE_CHECKING:
    from workers.evaluation.reports.documents import Subject

# Within a folder of results, other names may be taken.
_SUFFIXES_AMONG_RESULTS = (".html", ".md", ".xml")


@dataclass(frozen=True)
class ReportFiles:
    html: Path | None = None
    markdown: Path | None = None
    junit: Path | None = None

    @property
    def paths(self) -> list[Path]:
        return [path for path in (self.html, self.markdown, self.junit) if path]

    def check(self, folders: Sequence[Path] = ()) -> None:
        """Raises BadInput for a file that cannot be written. The command also writes the `folders`."""
        for path in self.paths:
            check_report_file(path)
        for one, other in permutations(self.paths, 2):
            if one.resolve().is_relative_to(other.resolve()):
                raise BadInput(
                    Problem("is named for two reports, and each needs a file of its own", str(other))
                )
        for path in self.paths:
            for folder in folders:
                _refuse_clash(path, folder)

    def remove_earlier(self) -> None:
        """If the command is interrupted, no earlier report may pass for this one's."""
        for path in self.paths:
            check_report_file(path)
            if path.exists() and path.stat().st_size:
                path.resolve().unlink()

    def made_of(self, subject: "Subject") -> dict[Path, str]:
        if not self.paths:
            return {}
        # These load Jinja, which most commands do not need.
        from workers.evaluation.reports import documents, junit

        texts = {}
        if self.html:
            texts[self.html] = documents.as_html(subject)
        if self.markdown:
            texts[self.markdown] = documents.as_markdown(subject)
        if self.junit and isinstance(subject, Findings):
            texts[self.junit] = junit.junit_xml(subject)
        return texts

    def write(self, texts: Mapping[Path, str]) -> None:
        for path, text in texts.items():
            try:
                write_report(path.resolve(), text, is_xml=path == self.junit)
            except OSError as error:
                raise BadInput(Problem(f"cannot be written: {error.strerror}", str(path))) from None
            say(f"Wrote {shown_path(path)}")


def _refuse_clash(path: Path, folder: Path) -> None:
    file, inside = path.resolve(), folder.resolve()
    is_free = file.parent == inside and file.suffix in _SUFFIXES_AMONG_RESULTS and file.name != "README.md"
    if inside.is_relative_to(file) or (file.is_relative_to(inside) and not is_free):
        cause = f"could clash with the results in {folder}"
        raise BadInput(Problem(f"{cause}. Put it beside them, under a name such as report.html.", str(path)))
