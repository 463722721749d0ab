"""A lock for work that a forked child must not inherit half done."""

import os
import threading


def fork_safe_lock() -> "threading.RLock":
    """A fork waits until it is free. It is never collected, so make one for a module."""
    lock = threading.RLock()
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(
            before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release
        )
    return lock
