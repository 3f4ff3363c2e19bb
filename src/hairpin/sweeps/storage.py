"""Opening Optuna's storage so that it survives a kill, and never shows a password."""

import os
import re
import time
import warnings
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import optuna
from optuna.exceptions import ExperimentalWarning, OptunaError
from optuna.storages import BaseStorage, JournalStorage, RDBStorage
from optuna.storages.journal import JournalFileBackend, JournalFileOpenLock
from sqlalchemy.exc import DBAPIError, SQLAlchemyError

from hairpin.errors import HairpinError, InputError
from hairpin.formats import seal, unseal

_STALE_LOCK_SECONDS = 15
_RACES = 3  # that may be lost to other workers who are making the same tables
_HIDDEN = "***"


class _RepairingLock(JournalFileOpenLock):
    """A writer that was killed leaves half a line, which the next line would make unreadable."""

    def __init__(self, journal: Path) -> None:
        super().__init__(str(journal), grace_period=_STALE_LOCK_SECONDS)
        self.journal = journal

    def acquire(self) -> bool:
        acquired = super().acquire()
        with self.journal.open("r+b") as file:
            file.seek(max(file.seek(0, os.SEEK_END) - 1, 0))
            if file.read(1) not in (b"", b"\n"):
                file.seek(0)
                file.truncate(file.read().rfind(b"\n") + 1)
        return acquired


class _SealedJournal(JournalFileBackend):
    """Optuna would take a changed digit for a score. Its own tools ignore the checksums."""

    def __init__(self, path: Path) -> None:
        super().__init__(str(path), _RepairingLock(path))
        self.path = path

    def append_logs(self, logs: list[dict[str, Any]]) -> None:
        super().append_logs([seal(each) for each in logs])

    def read_logs(self, log_number_from: int) -> Generator[dict[str, Any], None, None]:
        for each in super().read_logs(log_number_from):
            yield unseal(each, self.path) if {"format", "checksum"} & set(each) else each


def open_journal(path: Path) -> BaseStorage:
    try:
        return JournalStorage(_SealedJournal(path))
    except InputError:
        raise
    except (ValueError, TypeError, LookupError, AssertionError) as error:
        raise InputError(f"{path} is damaged ({str(error)[:200]}).") from error


def expand_variables(url: str) -> str:
    """Replace `${NAME}` by that environment variable, which keeps passwords out of files."""

    def value(found: re.Match[str]) -> str:
        if found[1] not in os.environ:
            raise InputError(
                f"storage names the environment variable {found[1]}, which is not set."
            )
        return os.environ[found[1]]

    return re.sub(r"\$\{(\w+)\}", value, url)


def open_database(url: str) -> BaseStorage:
    if not re.match(r"[\w+]+://", url) or url.startswith("redis"):
        raise InputError("storage should be an SQL database's URL, such as sqlite:///study.db.")
    try:
        for races_left in reversed(range(_RACES + 1)):
            try:
                return RDBStorage(url, engine_kwargs={"pool_pre_ping": True})
            except DBAPIError as error:
                if error.statement is None or not races_left:  # None if it could not even connect
                    raise
                time.sleep(0.2)
    except ImportError as error:
        problem = f"Its driver is not installed ({error.__cause__ or error})"
    except (SQLAlchemyError, OptunaError, ValueError, TypeError, RuntimeError) as error:
        problem = _first_line(error)
    raise InputError(f"The storage cannot be used. {hide_credentials(problem, url)}.")


@contextmanager
def quiet_optuna(url: str) -> Iterator[None]:
    """Silence Optuna's notes, and reword its errors: a database's own may quote its URL."""
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore", category=ExperimentalWarning):
            yield
    except (SQLAlchemyError, OptunaError) as error:
        problem = hide_credentials(_first_line(error.__cause__ or error), url)
        raise HairpinError(
            f"The sweep's storage failed: {problem}. Run the same command to go on."
        ) from None
    finally:
        optuna.logging.set_verbosity(verbosity)


def hide_credentials(text: str, url: str) -> str:
    """Hide the user, the password and all options, also those of a URL too mangled to parse.

    A password with a bare `@` or `/` is misread as a host or a port, and so comes back in pieces.
    """
    rest = url.partition("://")[2]
    login = rest.rpartition("@")[0]
    options = re.findall(r"[?&;][^=&;]*=([^&;]+)", rest)
    secrets = {url, login, login.partition(":")[2], *re.split(r"[:@/?#]", login), *options}
    for secret in sorted(filter(None, secrets | set(map(unquote, secrets))), key=len, reverse=True):
        text = re.sub(rf"(?<![a-zA-Z0-9]){re.escape(secret)}(?![a-zA-Z0-9])", _HIDDEN, text)
    return text


def _first_line(error: BaseException) -> str:
    return str(error).partition("\n")[0].rstrip(".") or type(error).__name__
