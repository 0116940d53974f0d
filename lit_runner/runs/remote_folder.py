"""A run folder behind an fsspec URL: work on a local copy, and mirror it there."""

import hashlib
import posixpath
import secrets
import shutil
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import fsspec
from filelock import FileLock

from callbacks import SaveError, atomic
from callbacks.checkpoint_files import surplus_step_files
from datamodules.sources.remote import without_secrets
from lit_models.loading.file_list import LIST_NAME, Mirror, mirrored
from lit_runner.errors import UsageError
from lit_runner.runs.folder import (
    BEST,
    CONFIG,
    EVALUATIONS,
    LAST,
    METRICS,
    MODEL,
    PREDICTIONS,
    RECORD,
    REPORT,
    TEST_PREDICTIONS,
    TRAINING_INPUTS,
    WANDB,
    RunFolder,
    RunRecord,
    is_listed_name,
    is_own,
)

HEARTBEAT_SECONDS = 5.0
_MISSED_BEATS = 3
_LEASE = ".lease"
_EARLIER_CHECKPOINTS = ("checkpoints/step-", "checkpoints-former/")


def _may_change_elsewhere(name: str) -> bool:
    """Return whether the user, or a command on another machine, may have changed a file since this copy had it."""
    if name.startswith(f"{MODEL}/"):
        return not name.endswith(".safetensors")
    return name in (LIST_NAME, CONFIG, REPORT, PREDICTIONS, TEST_PREDICTIONS) or _is_evaluation_record(name)


def _is_evaluation_record(name: str) -> bool:
    return name.startswith(f"{EVALUATIONS}/") and name.endswith(".json")


def _receipt(name: str) -> str:
    return f".mirrored/{name}"


class RemoteRunFolder(RunFolder):
    """Object stores have no locks, so a live run keeps rewriting a lease. One that stands still is dead.

    Args:
        url: The run folder.
        cache_dir: Where the local copy lives.
        keep: How many step files to keep there.
        trains: Whether this is for `fit`. Other commands use a copy of their own.
    """

    def __init__(self, url: str, cache_dir: Path, keep: int, trains: bool) -> None:
        name = without_secrets(url).rstrip("/")
        key = hashlib.sha256(name.encode()).hexdigest()[:12]
        super().__init__(cache_dir / "runs" / f"{posixpath.basename(name)}-{key}{'' if trains else '-visit'}", name)
        with self._reaching(UsageError):
            self._files, self._root = fsspec.url_to_fs(
                url.rstrip("/"), skip_instance_cache=True, use_listings_cache=False
            )
        self._stores_objects = url.partition("://")[0] in ("s3", "s3a", "gs", "gcs", "abfs", "az")
        self._keep = keep
        self._trains = trains
        self._mirrored: dict[str, tuple[int, int]] = {}
        self._owner = secrets.token_hex(8)

    @contextmanager
    def _reaching(self, error_class: type[Exception]) -> Iterator[None]:
        try:
            yield
        except (UsageError, SaveError):
            raise
        except Exception as error:  # Each file system raises its own client's errors.
            way_out = (
                "Check --run_dir and the credentials."
                if error_class is UsageError
                else f"The local copy in {self.path} is whole; run the same command again."
            )
            raise error_class(
                f"Cannot reach the run folder {self.name} ({type(error).__name__}: {error}). {way_out}"
            ) from None

    def _url(self, relative: str) -> str:
        return f"{self._root}/{relative}"

    def _read(self, relative: str) -> bytes | None:
        try:
            return self._files.cat_file(self._url(relative))
        except FileNotFoundError:
            return None

    def _is_in_store(self, relative: str) -> bool:
        with self._reaching(SaveError):
            return self._files.exists(self._url(relative))

    @contextmanager
    def listing(self) -> Iterator[None]:
        """Keep the list of files, and let no file that is moved aside replace an earlier one in the store."""
        with super().listing(), mirrored(Mirror(url=self.name, local_copy=self.path, has_file=self._is_in_store)):
            yield

    def _listing(self) -> list[str]:
        names = (name.removeprefix(self._root).lstrip("/") for name in self._files.find(self._root))
        return [name for name in names if is_own(name) and not name.endswith("/") and ".." not in name.split("/")]

    def _stamp(self, relative: str) -> tuple[int, int]:
        stat = (self / relative).stat()
        return stat.st_size, stat.st_mtime_ns

    def _download(self, names: list[str]) -> None:
        # The record comes last, as it vouches for the rest.
        for name in sorted(names, key=lambda name: name == RECORD):
            partial = atomic.partial_path(self / name)
            partial.parent.mkdir(parents=True, exist_ok=True)
            self._files.get_file(self._url(name), str(partial))
            partial.replace(self / name)
            self._note_mirrored(name, self._stamp(name))

    def _note_mirrored(self, name: str, stamp: tuple[int, int]) -> None:
        """On disk too: after a kill, nothing in the store tells one checkpoint from the next of the same size."""
        self._mirrored[name] = stamp
        atomic.write_text(self / _receipt(name), repr(stamp))

    # The lease.

    def _beat(self) -> None:
        self._files.pipe_file(self._url(_LEASE), f"{self._owner} {time.time()}".encode())

    def _holder(self) -> str | None:
        lease = self._read(_LEASE)
        return None if lease is None else lease.decode().partition(" ")[0]

    def _take_lease(self) -> None:
        lease = self._read(_LEASE)
        # We hold this copy's lock, so a lease from the last process that used it is dead for sure.
        known_dead = (self / _LEASE).exists() and self._holder() == (self / _LEASE).read_text()
        for _ in range(0 if lease is None or known_dead else 2 * _MISSED_BEATS):
            time.sleep(HEARTBEAT_SECONDS / 2)
            if self._read(_LEASE) not in (lease, None):
                raise UsageError(
                    f"Another run is live in {self.name}. Wait for it or stop it, or choose another --run_dir."
                )
        (self / _LEASE).write_text(self._owner)
        if not self._stores_objects:  # There it would create a bucket out of a typing mistake.
            self._files.makedirs(self._root, exist_ok=True)
        self._beat()

    def _keep_lease(self, done: threading.Event) -> None:
        while not done.wait(HEARTBEAT_SECONDS):
            with suppress(Exception):  # An outage that lasts is reported by the next save.
                if self._holder() in (self._owner, None):
                    self._beat()

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """Hold the folder, and bring the local copy up to date unless it is ahead."""
        with super().claimed():
            with self._reaching(UsageError):
                self._take_lease()
            done = threading.Event()
            heart = threading.Thread(target=self._keep_lease, args=(done,), daemon=True)
            heart.start()
            try:
                with self._reaching(UsageError):
                    self._catch_up()
                yield
            finally:
                done.set()
                heart.join()
                with suppress(Exception):  # A lease that stays behind costs the next start a short wait.
                    if self._holder() == self._owner:
                        self._files.rm_file(self._url(_LEASE))

    def _empty_copy(self) -> None:
        """Empty the local copy, which lies in the cache and holds nothing of the user's own."""
        for name in sorted(self.own_files(), key=lambda name: name != LAST):
            (self / name).unlink()
        for name in (MODEL, WANDB):
            shutil.rmtree(self / name, ignore_errors=True)
        self._mirrored = {}

    def _stored_files(self) -> list[str]:
        """Also name the files that were not downloaded."""
        stored = super()._stored_files()
        if not stored:
            return []
        with self._reaching(SaveError):
            return sorted({*stored, *filter(is_listed_name, self._listing())})

    def _catch_up(self) -> None:
        text, ours = self._read(RECORD), self.read_record()
        theirs = text and RunRecord.parse(text, self.shown(RECORD))
        if ours and theirs and ours == theirs:
            there = set(self._listing())
            self._mirrored = {
                name: self._stamp(name)
                for name in self.own_files()
                if name in there and (self / _receipt(name)).is_file()
                if (self / _receipt(name)).read_text() == repr(self._stamp(name))
            }
            has_no_changes_here = [name for name in there if name in self._mirrored or not (self / name).exists()]
            self._download(list(filter(_may_change_elsewhere, has_no_changes_here)))
        elif not (ours and theirs and ours.id == theirs.id and ours.step >= theirs.step and not theirs.finished):
            self._empty_copy()
            left = ("wandb/", "tensorboard/", *_EARLIER_CHECKPOINTS)
            self._download([name for name in self._listing() if not name.startswith(left)])

    def replace_report(self, page: str) -> None:
        """Upload a report and put it on the list of files. An edited one is moved aside."""
        self.path.mkdir(parents=True, exist_ok=True)
        with FileLock(self / ".lock"):
            with self._reaching(SaveError):
                self._empty_copy()
                self._download([name for name in self._listing() if name in (LIST_NAME, CONFIG, RECORD, REPORT)])
            with self.listing():
                atomic.write_text(self / REPORT, page)
            self.publish()

    @contextmanager
    def visited(self) -> Iterator[None]:
        """Fetch what evaluation needs."""
        self.path.mkdir(parents=True, exist_ok=True)
        with FileLock(self / ".lock"):
            with self._reaching(UsageError):
                self._empty_copy()
                there = self._listing()
                checkpoint = BEST if BEST in there else LAST
                needed = (
                    checkpoint,
                    LIST_NAME,
                    CONFIG,
                    RECORD,
                    METRICS,
                    TRAINING_INPUTS,
                    PREDICTIONS,
                    TEST_PREDICTIONS,
                )
                self._download([name for name in there if name in needed or _is_evaluation_record(name)])
            with self.listing():
                yield

    def fetch_step_files(self) -> None:
        """Download the earlier checkpoints, which are otherwise left where they are."""
        with self._reaching(UsageError):
            steps = [name for name in self._listing() if name.startswith(_EARLIER_CHECKPOINTS)]
            self._download([name for name in steps if not (self / name).exists()])

    def clear(self) -> None:
        """Clear the local copy, and delete the same files in the store."""
        ours = {*self.files.names(), *self.own_files()}
        of_this_run = f"-{self._run_id()}"
        super().clear()
        with self._reaching(UsageError):
            self._upload_what_was_moved_aside()
            for name in sorted(self._listing(), key=lambda name: name != LAST):
                is_ours = name in ours or (name.startswith(f"{WANDB}/") and of_this_run in name)
                if is_ours and not (self / name).exists():
                    self._files.rm_file(self._url(name))
                    self._mirrored.pop(name, None)

    def _upload_what_was_moved_aside(self) -> None:
        for name in self.own_files():
            if name not in self._mirrored:
                self._upload(name)
                self._note_mirrored(name, self._stamp(name))

    def _merge_file_lists(self) -> None:
        """Before the list of files is uploaded, add to it what other commands have listed in the store since."""
        path = self / LIST_NAME
        if not path.exists() or self._mirrored.get(LIST_NAME) == self._stamp(LIST_NAME):
            return
        local_lines = path.read_bytes().splitlines()
        known_lines = set(local_lines)
        remote_lines = (self._read(LIST_NAME) or b"").splitlines()
        new_lines = [line for line in remote_lines if line not in known_lines]
        if new_lines:
            with atomic.replacing(path) as file:
                file.writelines(line + b"\n" for line in [*local_lines, *new_lines])

    def publish(self, step: int | None = None) -> None:
        """Upload what has changed. At a `step`, W&B's files are still growing and are left for the end."""
        with self._reaching(SaveError):
            holder = self._holder()
            if self._trains and holder not in (self._owner, None):
                raise SaveError(
                    f"Another run has taken over {self.name}, so this one stops. Its own files are in {self.path}."
                )
            self._merge_file_lists()
            left = ("wandb/",) if step is not None else (METRICS,) if holder and not self._trains else ()
            for name in sorted(self.own_files(), key=lambda name: {LAST: 1, BEST: 2, RECORD: 3}.get(name, 0)):
                if not name.startswith(left) and self._mirrored.get(name) != (stamp := self._stamp(name)):
                    self._upload(name)
                    self._note_mirrored(name, stamp)
            for name in [name for name in self._mirrored if not (self / name).exists()]:
                with suppress(FileNotFoundError):
                    self._files.rm_file(self._url(name))
                del self._mirrored[name]
            if step is not None and self._keep > 0:
                ours = self.files.names().intersection(self._listing())
                there = [posixpath.basename(name) for name in ours if name.startswith("checkpoints/")]
                for name in surplus_step_files(there, step, self._keep):
                    self._files.rm_file(self._url(f"checkpoints/{name}"))

    def _upload(self, name: str) -> None:
        target = self._url(name)
        if self._stores_objects:
            self._files.put_file(str(self / name), target)  # An object appears whole or not at all.
            return
        self._files.makedirs(posixpath.dirname(target), exist_ok=True)
        self._files.put_file(str(self / name), f"{target}.partial")
        self._files.mv(f"{target}.partial", target)
