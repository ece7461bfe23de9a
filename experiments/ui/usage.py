"""Parses a command's flags, and writes its help and its messages about mistakes in them."""

import shutil
import textwrap
from collections.abc import Sequence
from typing import Any

from absl import flags

from ehr_jax.errors import UserError, unknown_name

_WIDEST = 100
_INDENT = 18


class _ExplainingParser(flags.ArgumentParser):
    """Wraps a flag's parser to say what the flag takes, where absl would quote `int()`'s error."""

    def __init__(self, flag: flags.Flag) -> None:
        self._name, self._parser = flag.name, flag.parser
        self.syntactic_help = "true or false" if flag.boolean else flag.parser.syntactic_help

    def parse(self, argument: str) -> Any:
        try:
            return self._parser.parse(argument)
        except ValueError:
            raise flags.Error(
                f"--{self._name} must be {self.syntactic_help}, not {argument!r}"
            ) from None


def parse(flag_values: flags.FlagValues, arguments: Sequence[str]) -> None:
    """Sets the flags from a command's arguments. A mistake in them raises a `UserError`."""
    defined = [flag_values[name] for name in flag_values]
    for flag in defined:
        flag.parser = _ExplainingParser(flag)
    try:
        _, *strays = flag_values(["", *arguments])
    except flags.UnrecognizedFlagError as error:
        known = [f"--{name}" for name in flag_values]
        raise unknown_name("flag", f"--{error.flagname}", known) from None
    except (flags.Error, ValueError) as error:
        missing = [f"--{flag.name}" for flag in defined if _required(flag) and flag.value is None]
        # Until every argument has been read, a flag without a value may still be to come.
        complaint = (
            f"Give {' and '.join(missing)}" if missing and flag_values.is_parsed() else error
        )
        raise UserError(f"{str(complaint).rstrip('.')}. See --help.") from None
    if strays:
        raise UserError(f"Unexpected argument {strays[0]!r}. Flags are written --name=value.")


def help_text(description: str, flag_values: flags.FlagValues) -> str:
    """What --help prints: the description, and then the flags, the required ones first."""
    width = min(shutil.get_terminal_size().columns, _WIDEST)
    lines = [description.strip(), "", "Flags:"]
    for name in sorted(flag_values, key=lambda name: not _required(flag_values[name])):
        flag = flag_values[name]
        meaning = flag.help.splitlines()[0].rstrip(";")  # absl adds a line to a list flag's.
        if _required(flag):
            meaning += " Required."
        elif isinstance(flag, flags.MultiFlag):
            meaning += " May be repeated."
        elif not flag.boolean and flag.default not in (None, "", []):
            meaning += f" Default: {flag.default_unparsed}."
        lines += textwrap.wrap(
            meaning,
            max(width, 2 * _INDENT),
            initial_indent=f"  --{name} ".ljust(_INDENT),
            subsequent_indent=" " * _INDENT,
            break_on_hyphens=False,
        )
    return "\n".join(lines)


def _required(flag: flags.Flag) -> bool:
    return not all(validator.checker(None) for validator in flag.validators)
