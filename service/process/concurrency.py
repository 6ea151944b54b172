"""Prepares a process for doing many things at once."""

import resource
import sys
from contextlib import suppress

# A thread that wants the interpreter's lock waits this long before the one that has it must let go. A query gives the
# lock up at dozens of system calls and kernels, so Python's default of 5 ms could add up to a fifth of a second.
_SWITCH_SECONDS = 0.0002


def allow_concurrency() -> None:
    """Allow as many connections as the system does, and make the threads take short turns.

    Short turns cost nothing while only one thread wants to run.
    """
    with suppress(ValueError):  # the usual soft limit is only 1,024 files
        _, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard_limit, hard_limit))
    sys.setswitchinterval(_SWITCH_SECONDS)
