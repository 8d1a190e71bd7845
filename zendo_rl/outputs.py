"""Writing, replacing and removing results, so that neither a mistake, a kill nor a full disk loses one."""

import fcntl
import os
import re
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from zendo_rl.errors import UserError

SCRATCH_PREFIX = ".zendo-draft-"
DRAFT_FOLDER = ".zendo-next"


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Where to write a file, or a new folder, that takes the place of `path` only once it is whole."""
    path = path.resolve()  # a link stays a link
    path.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=SCRATCH_PREFIX, dir=path.parent) as scratch:
        draft = Path(scratch, path.name)
        yield draft
        for file in [draft] if draft.is_file() else files_under(draft):
            with file.open("rb") as written:
                os.fsync(written.fileno())  # some file systems report a full disk only now
        if path.is_file():
            shutil.copymode(path, draft)
        draft.replace(path)


def write_whole(path: Path, content: bytes | str) -> None:
    with replacing(path) as draft:
        draft.write_bytes(content.encode() if isinstance(content, str) else content)


def append_line(path: Path, line: str) -> None:
    """To a log that several processes may share. A full disk leaves no torn line."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a+b", buffering=0) as log:
        fcntl.flock(log, fcntl.LOCK_EX)
        end = log.seek(0, os.SEEK_END)
        is_open = end and os.pread(log.fileno(), 1, end - 1) not in b"\r\n"
        left = (b"\n" if is_open else b"") + f"{line}\n".encode()
        try:
            while left:
                left = left[log.write(left) :]
        except OSError:
            log.truncate(end)
            raise


def refuse_inputs(out: Path, inputs: Iterable[Path]) -> None:
    """By any path or link."""
    for source in inputs:
        if out.exists() and source.exists() and out.samefile(source):
            raise UserError(f"{out} is an input of this command: choose another --out")


def files_under(folder: Path) -> list[Path]:
    """At any depth, without following links."""
    return [parent / name for parent, _, names in folder.walk() for name in names]


def files_matching(folder: Path, pattern: str) -> list[Path]:
    """`pattern` is a regular expression for the whole path below the folder."""
    return [file for file in files_under(folder) if re.fullmatch(pattern, str(file.relative_to(folder)))]


def remove(files: Iterable[Path], folder: Path) -> None:
    """Also removes the folders inside `folder` that this leaves empty."""
    for file in files:
        file.unlink(missing_ok=True)
        with suppress(OSError):  # the folder holds something else
            for parent in file.parents:
                if folder not in parent.parents:
                    break
                parent.rmdir()


class Replacement:
    """New work, made in a hidden folder beside the work that it replaces, which stays whole until then.

    `last` names the file that marks work as complete.
    """

    def __init__(self, folder: Path, last: str) -> None:
        self.folder, self._last = folder, last
        self.draft = folder / DRAFT_FOLDER
        self._arriving = folder / ".zendo-arriving"  # the draft, once the old work is gone

    def discard(self) -> None:
        if self.draft.exists():
            shutil.rmtree(self.draft)

    def commit(self, stale: Iterable[Path]) -> None:
        """At no moment does the folder look complete while it holds both old and new files."""
        remove([self.folder / self._last, *stale], self.folder)
        self.draft.rename(self._arriving)
        self.recover()

    def recover(self) -> None:
        """Finish a commit, if one was cut short."""
        if not self._arriving.exists():
            return
        for file in sorted(files_under(self._arriving), key=(self._arriving / self._last).__eq__):
            target = self.folder / file.relative_to(self._arriving)
            target.parent.mkdir(parents=True, exist_ok=True)
            file.move(target)
        shutil.rmtree(self._arriving)
