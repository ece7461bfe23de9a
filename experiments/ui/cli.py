"""The flags and error handling that all commands share, and the `ehr-jax` entry point.

Commands import the library lazily, so that `--help` waits for none of it.
"""

import gc
import importlib
import io
import os
import re
import shlex
import sys
from collections.abc import Callable, Sequence
from importlib import metadata
from typing import NamedTuple

from absl import flags

import ehr_jax
from ehr_jax import registry
from ehr_jax.errors import UserError, unknown_name
from ehr_jax.settings import parse_assignments
from experiments.ui import runtime, usage

COMMANDS = {
    "train": "train and score one model",
    "compare": "train several models on one split, with a report",
    "study": "run a paper's experiments, ablations, sweeps or a grid search",
    "predict": "score new patients with a trained run",
    "evaluate": "score a trained run on another dataset",
    "prepare": "write a dataset's event table as Parquet",
    "synthesize": "write an invented hospital in MIMIC-IV's format",
    "download": "fetch an open dataset",
}
_HELP = {"-h", "-help", "--help"}
_OVERVIEW = """Predicts next diagnoses and recommends drugs from hospital records.

Usage: ehr-jax COMMAND [flags], or python -m experiments.COMMAND [flags]

{commands}

Example, which needs no data:
  ehr-jax train --model=csrec --dataset=synthetic

`ehr-jax COMMAND --help` lists a command's flags, and `ehr-jax --version` gives the version."""
_INTERRUPTED, _READER_LEFT = 130, 141  # As a shell reports SIGINT and SIGPIPE.
# At Python's default, importing and tracing spend a second or more in collections.
_ALLOCATIONS_A_COLLECTION = 50_000
_PATH = re.compile(r"(data_dir|drug_map|\w+_file)=.*", re.DOTALL)
_SHORT_FORMS = ("split_seed", "epochs", "smiles_file")

type FlagsFunction = Callable[[flags.FlagValues], None]


def define_source_flags(flag_values: flags.FlagValues, dataset: str | None = None) -> None:
    """Defines the flags that say which records to read. `dataset` is the default, if any."""
    flags.DEFINE_string(
        "dataset",
        dataset,
        "mimic3, mimic4, mimic3_demo, mimic4_demo, diabetes130, meps, omop, meds, table or "
        "synthetic.",
        flag_values=flag_values,
        required=dataset is None,
    )
    flags.DEFINE_string(
        "data_dir", "", "The dataset's folder or file; data/DATASET by default.", flag_values
    )
    flags.DEFINE_string("drug_map", "", "A table from NDC, RxCUI or name to ATC.", flag_values)


def define_model_flags(flag_values: flags.FlagValues) -> None:
    """Defines --model and --task."""
    names = ", ".join(sorted({name for _, name in registry.models()}))
    flags.DEFINE_string("model", None, f"One of {names}.", flag_values, required=True)
    flags.DEFINE_string("task", "", "diagnosis or medication, if it serves both.", flag_values)


def source(flag_values: flags.FlagValues) -> ehr_jax.Source:
    """The records that the flags of `define_source_flags` name."""
    return ehr_jax.Source(flag_values.dataset, flag_values.data_dir, flag_values.drug_map)


class Options(NamedTuple):
    """The data, seeds and settings that all the runs of one command share."""

    source: "ehr_jax.Source"  # Unquoted, NamedTuple would import pandas even for --help.
    seeds: list[int]
    ddi_file: str
    settings: dict[str, str]


def define_run_flags(flag_values: flags.FlagValues, *, seeds: str, workdir: str) -> None:
    """Defines the flags of a command that trains.

    `seeds` is the default of --seeds, and `workdir` is how the help spells the default folder.
    """
    define_source_flags(flag_values)
    flags.DEFINE_string("ddi_file", "", "Interacting drugs, in place of our rules.", flag_values)
    flags.DEFINE_string("smiles_file", None, "Molecules, for models that read them.", flag_values)
    flags.DEFINE_string("workdir", "", f"For results; runs/{workdir} by default.", flag_values)
    flags.DEFINE_string("seeds", seeds, "One model for each, such as 0,1,2.", flag_values)
    flags.DEFINE_string("split_seed", None, "Decides the split of patients.", flag_values)
    flags.DEFINE_string("epochs", None, "The most epochs; validation may stop sooner.", flag_values)
    flags.DEFINE_multi_string("set", [], "A setting, as in --set=width=128.", flag_values)


def options(flag_values: flags.FlagValues) -> Options:
    """The parsed flags of `define_run_flags`. A short form such as --epochs wins over --set."""
    settings = parse_assignments(flag_values.set)
    settings |= {
        name: str(flag_values[name].value) for name in _SHORT_FORMS if flag_values[name].present
    }
    seeds = [seed.strip() for seed in flag_values.seeds.split(",")]
    if not all(seed.isdecimal() for seed in seeds):
        raise UserError(f"--seeds takes whole numbers, not {flag_values.seeds!r}.")
    return Options(source(flag_values), [*map(int, seeds)], flag_values.ddi_file, settings)


def command_line(command: str, flag_values: flags.FlagValues) -> str:
    """The command as given, without its paths, since it goes into a page that may be shared."""
    words = ["ehr-jax", command]
    for name in flag_values:
        flag = flag_values[name]
        if flag.present and name not in ("workdir", "coordinator", "hosts", "host"):
            values = flag.value if isinstance(flag.value, list) else [flag.value]
            for word in (f"--{name}={value}" for value in values):
                words.append(_PATH.sub(lambda found: f"{found[1]}={found[1].upper()}", word))
    return shlex.join(words)


def execute(
    define_flags: FlagsFunction,
    main: FlagsFunction,
    description: str | None,
    argv: Sequence[str] = (),
) -> None:
    """Parses a command's flags and calls its `main`, or prints its help.

    A user's mistake exits with a message and no traceback. `argv` starts with the program's name,
    and is `sys.argv` by default.
    """
    _, *arguments = argv or sys.argv
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A log gets each line as it comes, and a character that its encoding lacks ends nothing.
        sys.stdout.reconfigure(line_buffering=True, errors="backslashreplace")
    gc.set_threshold(_ALLOCATIONS_A_COLLECTION)
    # Each command has its own flags, so that commands can share names and one process.
    flag_values = flags.FlagValues()
    try:
        define_flags(flag_values)
        if _HELP.intersection(arguments):
            print(usage.help_text(description or "", flag_values))
            return
        usage.parse(flag_values, arguments)
        if "workdir" in flag_values:
            runtime.keep_compilations()
        runtime.hide_duplicate_errors()
        main(flag_values)
    except BrokenPipeError:  # As in `predict | head`. An orderly exit would flush, and fail again.
        os._exit(_READER_LEFT)
    except (UserError, OSError) as error:
        sys.exit(f"Error: {error}")
    except MemoryError:
        sys.exit("Error: Out of memory. Use fewer patients, as with --set=max_patients=10000.")
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr, flush=True)
        sys.stdout.flush()
        os._exit(_INTERRUPTED)  # An orderly exit crashes while XLA's threads are compiling.


def main() -> None:
    """The `ehr-jax` program: `ehr-jax NAME` executes the module `experiments.NAME`."""
    name, *arguments = sys.argv[1:] or ["help"]
    if name == "help" and arguments:
        name, arguments = arguments[0], ["--help"]
    if name in COMMANDS:
        command = importlib.import_module(f"experiments.{name}")
        execute(command.define_flags, command.main, command.__doc__, [name, *arguments])
    elif name in {"help", *_HELP}:
        rows = (f"  {command_name:<12}{purpose}" for command_name, purpose in COMMANDS.items())
        print(_OVERVIEW.format(commands="\n".join(rows)))
    elif name == "--version":
        print("ehr-jax", metadata.version("ehr-jax"))
    else:
        sys.exit(f"Error: {unknown_name('command', name, COMMANDS)}")
