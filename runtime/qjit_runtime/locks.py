"""Locks that survive `fork`."""

import os
import threading


def fork_safe_lock(lock: "threading.RLock | None" = None) -> "threading.RLock":
    """A lock for the life of the process. A fork waits for it, so no child inherits half a change.

    Forking takes these locks newest first: a module may use those of its imports under its own.
    """
    lock = lock or threading.RLock()
    os.register_at_fork(
        before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release
    )
    return lock
