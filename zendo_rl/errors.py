"""The one error type that commands print as a single line."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec


class UserError(Exception):
    """Bad input. The message names the cause."""


def printable(text: str) -> str:
    """Text from a model, a server or a file can't drive the terminal."""
    return "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text)


def one_line(message: str) -> str:
    from zendo_rl.privacy import public  # here, so that --help doesn't wait for it

    return printable(public(" ".join(message.split())))


def note(message: str) -> None:
    """Say what a run does that its user may not expect."""
    print(f"note: {one_line(message)}", file=sys.stderr)


@contextmanager
def located(where: object) -> Iterator[None]:
    """Say where the bad input was."""
    try:
        yield
    except UserError as error:
        raise UserError(f"{where}: {error}") from None


@contextmanager
def errors_as_one_line() -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:
        sys.stdout = None  # the reader left, as `head` does, so nothing more may be flushed
    except (UserError, OSError) as error:
        from_file = isinstance(error, OSError) and error.filename
        message = f"{error.filename}: {error.strerror}" if from_file else str(error)  # type: ignore[union-attr]
        sys.exit(f"error: {one_line(message)}")
    except KeyboardInterrupt:
        print("interrupted: the same command, without --overwrite, continues from here", file=sys.stderr)
        sys.exit(130)


def require_extra(module: str, extra: str) -> None:
    if find_spec(module) is None:
        raise UserError(f"{module} is not installed: run pip install '.[{extra}]' in the zendo-rl checkout")
