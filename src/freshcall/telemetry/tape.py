"""The file behind a recording."""

import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from freshcall.core.errors import ConfigError
from freshcall.core.log import warn
from freshcall.telemetry.files import open_private, writing_to


class Tape:
    """Each line is one append, so threads and processes can share the file, and it may be moved away."""

    def __init__(self, path: Path, limit: int) -> None:
        self._path, self._limit = path, limit
        self._problem: str | None = None
        if path.suffix == ".gz":
            raise ConfigError(f"{path} would not be compressed; name it .jsonl, and compress it afterwards")
        if path.exists() and not path.is_file():
            raise ConfigError(f"cannot record to {path}: it is not a plain file")
        with writing_to(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            if path.exists():
                with path.open("rb") as file:
                    if not b'{"freshcall":'.startswith(file.read(13).lstrip(b" ")):
                        raise ConfigError(f"{path} holds something other than a recording; name a new file")
            open_private(path, "ab").close()

    def append(self, line: bytes) -> bool:
        """Whether it was written. Never raises."""
        try:
            with open_private(self._path, "a+b", buffering=0) as file:
                if (size := file.tell()) + len(line) > self._limit:
                    return self._stop(f"it has reached record_limit ({self._limit:,} bytes)")
                if self._problem and size:  # a full disk may have cut the last line short
                    file.seek(size - 1)
                    line = line if file.read(1) == b"\n" else b"\n" + line
                if file.write(line) < len(line):
                    return self._stop("the disk is full")
        except OSError as error:
            return self._stop(str(error.strerror))
        self._problem = None
        return True

    def blank(self, is_chosen: Callable[[bytes], bool]) -> None:
        """Spaces go over the chosen lines where they stand, so that nothing appended meanwhile is lost."""
        with writing_to(self._path), suppress(FileNotFoundError), self._path.open("r+b") as file:
            while line := file.readline():
                if not line.isspace() and is_chosen(line):
                    file.seek(-len(line), os.SEEK_CUR)
                    file.write(b"\n".rjust(len(line)))
            file.flush()
            os.fsync(file.fileno())

    def _stop(self, problem: str) -> bool:
        if problem != self._problem:
            warn("Calls are missing from the recording %s: %s.", self._path, problem)
        self._problem = problem
        return False
