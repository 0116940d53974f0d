import logging
import sys
import warnings

import huggingface_hub.utils

from lit_runner import console
from lit_runner.bar import Bar
from tests.lit_runner.terminal import terminal


def test_a_root_handler_that_a_library_adds_at_any_time_does_not_repeat_our_lines(capsys, monkeypatch):
    with console.attached():
        console.quieten_libraries()
        monkeypatch.setattr(logging.root, "handlers", [logging.StreamHandler(sys.stderr)])
        logging.getLogger("lit_runner.entry").info("Ours")
        logging.getLogger("onnxruntime").warning("Theirs")
    assert capsys.readouterr().err == "Ours\nTheirs\n"


def test_a_librarys_warning_is_one_line_above_the_bar():
    with terminal() as shown, console.attached():
        progress = Bar("Training")
        warnings.warn_explicit("The GPU \x1b is idle.", UserWarning, "/env/site-packages/torch/cuda.py", 7)
        console.say("A result")
        progress.close()
    assert shown.screen == ["warning: The GPU \\x1b is idle. (UserWarning in torch/cuda.py, line 7)", "A result"]


def test_a_download_has_a_bar_only_while_it_is_slow():
    console.quieten_libraries()
    with terminal() as shown:
        with huggingface_hub.utils.tqdm(desc="config.json", total=1) as quick:
            quick.update()
        with huggingface_hub.utils.tqdm(desc="model.safetensors", total=2, mininterval=0, leave=True) as slow:
            slow.start_t -= 60
            slow.update()
    assert [state.partition(":")[0] for state in shown.drawn] == ["model.safetensors"]
    assert shown.screen == []
