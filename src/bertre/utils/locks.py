"""Locks that stay usable in a forked process."""

import os
from threading import Lock


def create_fork_safe_lock() -> Lock:
    """Return a lock for the lifetime of the process. A fork waits for it, so a child never inherits it as held."""
    lock = Lock()
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release)
    return lock
