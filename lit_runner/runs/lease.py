"""The lock of a remote run folder. Object stores have no locks, so a live run keeps rewriting a file there."""

import secrets
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from lit_runner.runs.store import Store

HEARTBEAT_SECONDS = 5.0
_MISSED_HEARTBEATS = 3
"""A lease that has missed this many heartbeats is that of a dead run."""
_FILE_NAME = ".lease"


class Lease:
    """One process's claim on a remote folder. The lease file holds the claimant's id and the time of its heartbeat.

    Args:
        store: The remote folder.
        local_copy: The folder's copy on this machine. The caller must hold its lock while it takes the lease.
    """

    def __init__(self, store: Store, local_copy: Path) -> None:
        self._store = store
        self._id = secrets.token_hex(8)
        self._id_file = local_copy / _FILE_NAME

    def _holder(self) -> str | None:
        content = self._store.read(_FILE_NAME)
        if content is None:
            return None
        return content.decode().partition(" ")[0]

    def is_held_by_another(self) -> bool:
        """Return whether the lease in the store is that of another process, live or dead."""
        return self._holder() not in (self._id, None)

    def _send_heartbeat(self) -> None:
        self._store.write(_FILE_NAME, f"{self._id} {time.time()}".encode())

    def _is_another_run_live(self) -> bool:
        """Watch the lease in the store, and return whether it moves."""
        first_content = self._store.read(_FILE_NAME)
        if first_content is None:
            return False
        # This process holds the local copy's lock, so the last one that used the copy is certainly dead.
        if self._id_file.exists() and self._holder() == self._id_file.read_text():
            return False
        for _ in range(2 * _MISSED_HEARTBEATS):
            time.sleep(HEARTBEAT_SECONDS / 2)
            if self._store.read(_FILE_NAME) not in (first_content, None):
                return True
        return False

    def try_to_take(self) -> bool:
        """Take the lease unless a live run has it, and return whether that worked."""
        if self._is_another_run_live():
            return False
        self._id_file.write_text(self._id)
        self._store.create_folder()
        self._send_heartbeat()
        return True

    def _send_heartbeats(self, done: threading.Event) -> None:
        while not done.wait(HEARTBEAT_SECONDS):
            with suppress(Exception):  # An outage that lasts is reported by the next save.
                if not self.is_held_by_another():
                    self._send_heartbeat()

    @contextmanager
    def kept_alive(self) -> Iterator[None]:
        """Renew the lease in the background, and give it up at the end."""
        done = threading.Event()
        thread = threading.Thread(target=self._send_heartbeats, args=(done,), daemon=True)
        thread.start()
        try:
            yield
        finally:
            done.set()
            thread.join()
            with suppress(Exception):  # A lease that stays behind only costs the next start a short wait.
                if self._holder() == self._id:
                    self._store.remove(_FILE_NAME)
