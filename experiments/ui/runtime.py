"""Sets the process up for a command: JAX's compilation cache, logging, and several hosts."""

import contextlib
import hashlib
import os
import platform
import re
import sys
from pathlib import Path

from absl import flags, logging
lazy import jax

from ehr_jax.errors import UserError
lazy from ehr_jax.storage.files import cache_dir, private_folder

# Errors in callbacks from native code, which no caller can catch, and the function of each.
_DUPLICATE_ERRORS = {
    # TensorStore ends other reads of a damaged checkpoint after Orbax has closed its event loop.
    (RuntimeError, "call_soon_threadsafe"),
    # Arrow cannot decode a malformed CSV row for our handler, and then raises its own error.
    (UnicodeDecodeError, "pyarrow._csv._handle_invalid_row"),
}


def keep_compilations() -> None:
    """Turns on JAX's persistent compilation cache. Call it before JAX is imported.

    It sets environment variables, so child processes share the cache. Whoever can write to the
    cache can execute code, so it is private. Each kind of CPU has its own.
    """
    cpu = Path("/proc/cpuinfo")
    features = re.findall(r"^(?:flags|Features).*", cpu.read_text(), re.M) if cpu.exists() else []
    kind = hashlib.sha256(repr([platform.machine(), features[:1]]).encode()).hexdigest()[:12]
    with contextlib.suppress(OSError):  # A run needs no cache.
        folder = private_folder(cache_dir() / "compiled" / kind)
        os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(folder))
        os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0.2")


def hide_duplicate_errors() -> None:
    """Keeps libraries from printing tracebacks about a failure that our own message reports."""
    logging.get_absl_logger().setLevel("CRITICAL")  # Each of Orbax's threads logs a failed save.
    sys.unraisablehook = _report_unraisable


def _report_unraisable(unraisable: sys.UnraisableHookArgs) -> None:
    traceback = unraisable.exc_traceback
    origin = traceback.tb_frame.f_code.co_name if traceback else ""
    if (unraisable.exc_type, origin) not in _DUPLICATE_ERRORS:
        sys.__unraisablehook__(unraisable)


def define_host_flags(flag_values: flags.FlagValues) -> None:
    """Defines the flags for training on several hosts."""
    flags.DEFINE_string(
        "coordinator", "", "For several hosts: auto, or host 0's ADDRESS:PORT.", flag_values
    )
    for name, meaning in {"hosts": "how many there are", "host": "this one, from 0"}.items():
        flags.DEFINE_integer(name, None, f"With an address: {meaning}.", 0, flag_values=flag_values)


def join_hosts(flag_values: flags.FlagValues) -> bool:
    """Connects to the other hosts, if the flags name any. Returns whether this is the first."""
    address, hosts, host = flag_values.coordinator, flag_values.hosts, flag_values.host
    if not address and hosts is None and host is None:
        return True
    # It would swallow SIGTERM, and leave a cancelled or preempted job running.
    jax.config.update("jax_enable_preemption_service", False)
    if address == "auto":
        jax.distributed.initialize()
    elif ":" in address and hosts is not None and host is not None and host < hosts:
        jax.distributed.initialize(
            address,
            hosts,
            host,
            cluster_detection_method="deactivate",
            coordinator_bind_address=address,  # By default it would listen on every interface.
        )
    else:
        raise UserError("Give --coordinator=ADDRESS:PORT with --hosts=N and a --host below N.")
    return jax.process_index() == 0
