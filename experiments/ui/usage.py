"""Parses a command's flags, and words its help and its complaints about them."""

import re
import shutil
import textwrap
from collections.abc import Sequence

from absl import flags

from ehr_jax.errors import UserError, unknown_name

_WIDEST = 100
_INDENT = 18


def parse(flag_values: flags.FlagValues, arguments: Sequence[str]) -> None:
    try:
        _, *strays = flag_values(["", *arguments])
    except flags.UnrecognizedFlagError as error:
        known = [f"--{name}" for name in flag_values]
        raise unknown_name("flag", f"--{error.flagname}", known) from None
    except flags.Error as error:
        raise UserError(f"{_complaint(flag_values, str(error))} See --help.") from None
    if strays:
        raise UserError(f"Unexpected argument {strays[0]!r}. Flags are written --name=value.")


def help_text(description: str, flag_values: flags.FlagValues) -> str:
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


def _complaint(flag_values: flags.FlagValues, message: str) -> str:
    """absl's own messages speak of None and int()."""
    if missing := re.findall(r"Flag (--\w+) must have a value", message):
        return f"Give {' and '.join(missing)}."
    wrong = re.match(r"flag --(\w+)=(.*?): ", message)
    if wrong and isinstance(parser := flag_values[wrong[1]].parser, flags.IntegerParser):
        return f"--{wrong[1]} must be {parser.syntactic_help}, not {wrong[2]!r}."
    return f"{message.rstrip('.')}."
