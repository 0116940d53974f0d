"""A run folder behind an fsspec URL. Commands work on a local copy, which is mirrored to the store."""

import hashlib
import posixpath
import shutil
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

from filelock import FileLock

from callbacks import SaveError, atomic
from callbacks.checkpoint_files import surplus_step_files
from datamodules.sources.remote import without_secrets
from lit_models.loading import model_folder
from lit_models.loading.file_list import LIST_NAME, Mirror, mirrored
from lit_runner.errors import UsageError
from lit_runner.runs.folder import (
    BEST,
    CONFIG,
    CV_PREDICTIONS,
    EVALUATIONS,
    LAST,
    LOCK,
    METRICS,
    MODEL,
    PREDICTIONS,
    RECORD,
    REPORT,
    TENSORBOARD,
    TEST_PREDICTIONS,
    TRAINING_INPUTS,
    WANDB,
    RunFolder,
    belongs_to_run,
    is_checkpoint_name,
    is_listed_name,
    is_subrun_name,
)
from lit_runner.runs.lease import Lease
from lit_runner.runs.record import RunRecord
from lit_runner.runs.store import Store, store_errors_as
from lit_runner.runs.synced_files import SyncedFiles

_EARLIER_CHECKPOINTS = ("checkpoints/step-", "checkpoints-former/")
_NOT_NEEDED_TO_CONTINUE = (f"{WANDB}/", f"{TENSORBOARD}/", *_EARLIER_CHECKPOINTS)
# All other files are uploaded before these. The record comes last, because it says that the rest is there.
_UPLOAD_ORDER = {LAST: 1, BEST: 2, RECORD: 3}


def _is_evaluation_record(name: str) -> bool:
    return name.startswith(f"{EVALUATIONS}/") and name.endswith(".json")


def _may_change_elsewhere(name: str) -> bool:
    """Return whether the user, or a command on another machine, may have changed a file since this copy had it."""
    if name.startswith(f"{MODEL}/"):
        return not name.endswith(".safetensors")
    return name in (LIST_NAME, CONFIG, REPORT, PREDICTIONS, TEST_PREDICTIONS) or _is_evaluation_record(name)


def _last_checkpoint_first(names: list[str]) -> list[str]:
    """Order files for deletion. Were it interrupted, what is left must not look like a run to continue."""
    return sorted(names, key=lambda name: name != LAST)


def _files_for_an_evaluation(remote_names: list[str]) -> list[str]:
    checkpoint = BEST if BEST in remote_names else LAST
    predictions = (PREDICTIONS, TEST_PREDICTIONS, CV_PREDICTIONS)
    needed = (checkpoint, LIST_NAME, CONFIG, RECORD, METRICS, TRAINING_INPUTS, *predictions)
    return [name for name in remote_names if name in needed or _is_evaluation_record(name)]


def _files_for_a_report(remote_names: list[str]) -> list[str]:
    return [name for name in remote_names if name in (LIST_NAME, CONFIG, RECORD, REPORT)]


class RemoteRunFolder(RunFolder):
    """A run folder in a store. Its `path` is that of the local copy, and its `name` is the URL.

    Args:
        url: The run folder.
        cache_dir: The folder that the local copy is kept in.
        keep: How many `step-N.ckpt` files to keep in the store.
        trains: Whether this is for `fit`. Other commands use a copy of their own.
    """

    def __init__(self, url: str, cache_dir: Path, keep: int, trains: bool) -> None:
        name = without_secrets(url).rstrip("/")
        digest = hashlib.sha256(name.encode()).hexdigest()[:12]
        suffix = "" if trains else "-visit"
        super().__init__(cache_dir / "runs" / f"{posixpath.basename(name)}-{digest}{suffix}", name)
        with self._as_usage_error():
            self._store = Store(url)
        self._lease = Lease(self._store, self.path)
        self._url = url
        self._cache_dir = cache_dir
        self._keep = keep
        self._trains = trains
        self._synced = SyncedFiles(self._store, self.path)

    def _as_usage_error(self) -> AbstractContextManager[None]:
        """Report a store that cannot be reached before anything has been computed."""
        return store_errors_as(UsageError, folder_name=self.name, advice="Check --run_dir and the credentials.")

    def _as_save_error(self) -> AbstractContextManager[None]:
        """Report a store that cannot be reached when there are results to save."""
        advice = f"The local copy in {self.path} is whole; run the same command again."
        return store_errors_as(SaveError, folder_name=self.name, advice=advice)

    def _remote_names(self) -> list[str]:
        return [name for name in self._store.names() if belongs_to_run(name)]

    def _is_in_store(self, name: str) -> bool:
        with self._as_save_error():
            return self._store.exists(name)

    def _files_of_unlisted_run(self) -> list[str]:
        """Return the files of a run that has no list, with those that were not downloaded."""
        local_names = super()._files_of_unlisted_run()
        if not local_names:
            return []
        with self._as_save_error():
            remote_names = [name for name in self._remote_names() if is_listed_name(name)]
        return sorted({*local_names, *remote_names})

    def _download(self, names: list[str]) -> None:
        # The record comes last, because it says that the rest is there.
        for name in sorted(names, key=lambda name: name == RECORD):
            self._synced.download(name)

    def _empty_local_copy(self) -> None:
        """Empty the local copy. It lies in the cache, and holds nothing of the user's own."""
        for name in _last_checkpoint_first(self.own_files()):
            (self / name).unlink()
        for name in (MODEL, WANDB):
            shutil.rmtree(self / name, ignore_errors=True)
        self._synced.forget_all()

    @contextmanager
    def listing(self) -> Iterator[None]:
        """Keep the list of files, and let no file that is moved aside replace an earlier one in the store."""
        mirror = Mirror(url=self.name, local_copy=self.path, has_file=self._is_in_store)
        with super().listing(), mirrored(mirror):
            yield

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """Hold the folder, and bring the local copy up to date unless it is ahead of the store."""
        with super().claimed():
            with self._as_usage_error():
                if not self._lease.try_to_take():
                    raise self._busy_error()
            with self._lease.kept_alive():
                with self._as_usage_error():
                    self._update_local_copy()
                yield

    def _update_local_copy(self) -> None:
        remote_text = self._store.read(RECORD)
        local = self.read_record()
        remote = RunRecord.parse(remote_text, self.shown(RECORD)) if remote_text else None
        if local is not None and remote is not None:
            if local == remote:
                self._download_changes()
                return
            is_local_ahead = local.id == remote.id and local.progress >= remote.progress and not remote.finished
            if is_local_ahead:
                return
        self._empty_local_copy()
        self._download([name for name in self._remote_names() if not name.startswith(_NOT_NEEDED_TO_CONTINUE)])

    def _download_changes(self) -> None:
        """Fetch what may have changed in the store, where the local copy is at the same step of the same run."""
        remote_names = set(self._remote_names())
        self._synced.recall(remote_names.intersection(self.own_files()))
        without_local_changes = [name for name in remote_names if name in self._synced or not (self / name).exists()]
        self._download([name for name in without_local_changes if _may_change_elsewhere(name)])

    @contextmanager
    def _fresh_copy(self, choose: Callable[[list[str]], list[str]]) -> Iterator[None]:
        """Hold a local copy of those files that `choose` picks from the store's."""
        self.path.mkdir(parents=True, exist_ok=True)
        with FileLock(self / LOCK):
            with self._as_usage_error():
                self._empty_local_copy()
                self._download(choose(self._remote_names()))
            with self.listing():
                yield

    def visited(self) -> AbstractContextManager[None]:
        """Fetch what an evaluation needs."""
        return self._fresh_copy(choose=_files_for_an_evaluation)

    def replace_report(self, page: str) -> None:
        """Upload a report and put it on the list of files. An edited one is moved aside."""
        with self._fresh_copy(choose=_files_for_a_report):
            atomic.write_text(self / REPORT, page)
            self.publish()

    def fetch_step_files(self) -> None:
        """Download the earlier checkpoints, which are otherwise left in the store."""
        with self._as_usage_error():
            checkpoints = [name for name in self._remote_names() if name.startswith(_EARLIER_CHECKPOINTS)]
            self._download([name for name in checkpoints if not (self / name).exists()])

    def subfolder(self, name: str) -> RunFolder:
        return RemoteRunFolder(f"{self._url.rstrip('/')}/{name}", self._cache_dir, keep=0, trains=True)

    def _subrun_names(self) -> list[str]:
        with self._as_usage_error():
            names = [name.removesuffix(f"/{RECORD}") for name in self._store.names()]
        return sorted(filter(is_subrun_name, names))

    def remove_weights(self) -> None:
        """Delete them in the store too. It has checkpoints that this copy never had."""
        listed_names = self.files.names()
        model_names = {f"{MODEL}/{name}" for name in (LIST_NAME, *model_folder.file_list(self / MODEL).names())}
        super().remove_weights()
        with self._as_save_error():
            self._upload_files_moved_aside()
            for name in _last_checkpoint_first(self._remote_names()):
                if name in model_names or (is_checkpoint_name(name) and name in listed_names):
                    self._synced.remove_from_store(name)

    def _upload_files_moved_aside(self) -> None:
        for name in self.own_files():
            if name not in self._synced and not is_listed_name(name):
                self._synced.upload(name)

    def clear(self) -> None:
        """Clear the local copy, and delete the same files in the store."""
        run_files = {*self.files.names(), *self.own_files()}
        run_id = self._run_id()
        super().clear()
        with self._as_usage_error():
            self._upload_files_moved_aside()
            for name in _last_checkpoint_first(self._remote_names()):
                is_wandb_file_of_run = name.startswith(f"{WANDB}/") and f"-{run_id}" in name
                if (name in run_files or is_wandb_file_of_run) and not (self / name).exists():
                    self._synced.remove_from_store(name)

    def publish(self, step: int | None = None) -> None:
        """Upload what has changed. At a `step`, W&B's files are still growing and are left for the end."""
        with self._as_save_error():
            is_claimed_by_another = self._lease.is_held_by_another()
            if self._trains and is_claimed_by_another:
                raise SaveError(
                    f"Another run has taken over {self.name}, so this one stops. Its own files are in {self.path}."
                )
            skipped: tuple[str, ...] = ()
            if step is not None:
                skipped = (f"{WANDB}/",)
            elif is_claimed_by_another:
                skipped = (METRICS,)  # The live run's log is newer than this copy of it.
            self._merge_file_lists()
            self._upload_changes(skipped)
            self._synced.mirror_deletions()
            if step is not None and self._keep > 0:
                self._remove_surplus_step_files(step)

    def _merge_file_lists(self) -> None:
        """Before the list of files is uploaded, add to it what other commands have listed in the store since."""
        path = self / LIST_NAME
        if not path.exists() or not self._synced.needs_upload(LIST_NAME):
            return
        local_lines = path.read_bytes().splitlines()
        known_lines = set(local_lines)
        remote_lines = (self._store.read(LIST_NAME) or b"").splitlines()
        new_lines = [line for line in remote_lines if line not in known_lines]
        if new_lines:
            with atomic.replacing(path) as file:
                file.writelines(line + b"\n" for line in [*local_lines, *new_lines])

    def _upload_changes(self, skipped_prefixes: tuple[str, ...]) -> None:
        for name in sorted(self.own_files(), key=lambda name: _UPLOAD_ORDER.get(name, 0)):
            if not name.startswith(skipped_prefixes) and self._synced.needs_upload(name):
                self._synced.upload(name)

    def _remove_surplus_step_files(self, step: int) -> None:
        """Apply `keep` to the store, which also has step files that this copy never had."""
        listed_names = self.files.names().intersection(self._remote_names())
        checkpoints = [posixpath.basename(name) for name in listed_names if name.startswith("checkpoints/")]
        for name in surplus_step_files(checkpoints, step, self._keep):
            self._store.remove(f"checkpoints/{name}")
