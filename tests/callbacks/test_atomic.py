import os
import stat
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from callbacks import atomic
from lit_models.loading.file_list import LIST_NAME, FileList
from tests.support import contents


def mode(path):
    return stat.S_IMODE(os.stat(path).st_mode)


def test_a_link_stays_and_its_target_keeps_its_mode():
    Path("real.txt").write_text("old")
    os.chmod("real.txt", 0o600)
    Path("link.txt").symlink_to("real.txt")
    atomic.write_text(Path("link.txt"), "new")
    assert Path("link.txt").is_symlink()
    assert (Path("real.txt").read_text(), mode("real.txt")) == ("new", 0o600)


def test_a_pipe_is_written_to():
    os.mkfifo("pipe")
    with ThreadPoolExecutor(1) as reader:
        received = reader.submit(Path("pipe").read_text)
        atomic.write_text(Path("pipe"), "through")
        assert received.result(10) == "through"
    assert Path("pipe").is_fifo()


def test_two_writers_of_one_file_take_turns():
    has_begun = threading.Event()

    def write_second():
        has_begun.wait()
        atomic.write_text(Path("out"), "second")

    second = threading.Thread(target=write_second)
    second.start()
    with atomic.replacing(Path("out")) as file:
        file.write(b"the first, ")
        file.flush()
        has_begun.set()
        second.join(0.3)
        file.write(b"which is longer")
    second.join()
    assert contents(".") == {Path("out"): b"second"}


def test_what_a_kill_has_left_is_not_written_again():
    atomic.partial_path(Path("out")).write_text("half of an earlier file")
    atomic.write_text(Path("out"), "whole")
    assert contents(".") == {Path("out"): b"whole"}


def fill(folder, **files):
    with atomic.replacing_folder(Path(folder)) as partial:
        for name, text in files.items():
            (partial / name).write_text(text)


def test_a_folder_keeps_what_the_user_has_added_or_edited():
    fill("folder", same="1", edited="1", dropped="1", dropped_and_edited="1")
    os.chmod("folder", 0o700)
    for name in ("edited", "dropped_and_edited", "added", "in_the_way"):
        Path("folder", name).write_text("mine")
    Path("folder/link").symlink_to("nowhere")
    fill("folder", same="2", edited="2", in_the_way="2")
    assert (os.readlink("folder/link"), mode("folder")) == ("nowhere", 0o700)
    ours = dict.fromkeys(("same", "edited", "in_the_way"), b"2")
    theirs = dict.fromkeys(("added", "edited.kept", "dropped_and_edited.kept", "in_the_way.kept"), b"mine")
    assert {str(name): text for name, text in contents("folder").items() if name.name != LIST_NAME} == ours | theirs
    assert FileList(Path("folder")).names() == set(ours)


def test_a_list_cannot_name_a_file_outside_its_folder():
    fill("folder", own="1")
    Path("outside").write_text("mine")
    with open(f"folder/{LIST_NAME}", "a") as file:
        file.write('{"name": "../outside", "sha256": null}\n{"name": "torn')
    FileList(Path("folder")).clear()
    assert contents(".") == {Path("outside"): b"mine"}
