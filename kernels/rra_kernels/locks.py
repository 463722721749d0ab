"""A lock for work that a forked child must not inherit half done."""

import os
import threading


def fork_safe_lock() -> "threading.RLock":
    """Returns a lock that a fork waits for. It is never freed, so make one for each module."""
    lock = threading.RLock()
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(
            before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release
        )
    return lock
