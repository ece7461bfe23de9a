"""The error that commands show as a message, without a traceback."""

import difflib
from collections.abc import Iterable


class UserError(Exception):
    """A fault in the user's input or settings. The message says how to fix it."""


def unknown_name(what: str, name: str, known: Iterable[str]) -> UserError:
    """The error for a mistyped name, with the nearest known one."""
    choices = sorted(known)
    spelling = {choice.lower(): choice for choice in choices}
    nearest = difflib.get_close_matches(name.lower(), spelling, n=1)
    hint = f" Did you mean {spelling[nearest[0]]!r}?" if nearest else ""
    return UserError(f"Unknown {what} {name!r}.{hint} Choose from: {', '.join(choices)}.")


def first_line(error: BaseException, longest: int = 200) -> str:
    """Enough of a library's error to quote in ours."""
    return str(error).partition("\n")[0][:longest] or type(error).__name__
