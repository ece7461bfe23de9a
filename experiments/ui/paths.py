"""Checks the paths that a command is given, before it starts on long work."""

from collections.abc import Iterable
from pathlib import Path

import ehr_jax
from ehr_jax.errors import UserError
lazy from ehr_jax.storage.workdir import CONFIG


def output(text: str, *, folder: bool = False) -> Path:
    """The path that --output names, which must be local, and a file unless `folder` is set."""
    if "://" in text:
        raise UserError(f"--output must be on a disk, unlike {text}.")
    path = Path(text).expanduser()
    if path.exists() and path.is_dir() != folder:
        raise UserError(f"--output must name a {'folder' if folder else 'file'}, unlike {path}.")
    return path


def refuse_to_overwrite(target: Path, inputs: Iterable[Path]) -> None:
    """Raises a `UserError` if `target` is one of the input files, under any name."""
    if target.exists() and any(map(target.samefile, filter(Path.exists, inputs))):
        raise UserError(f"--output would overwrite {target}, which is an input.")


def load_run(workdir: str) -> ehr_jax.Run:
    """Opens a trained run. Given a study's folder, the error lists the runs inside it."""
    folder = Path(workdir).expanduser()
    inner = sorted(str(path.parent) for path in folder.glob(f"runs/*/{CONFIG}"))
    if inner and not (folder / CONFIG).exists():
        raise UserError(f"{folder} is not one run. Give --workdir one of: {', '.join(inner)}.")
    return ehr_jax.load(workdir)
