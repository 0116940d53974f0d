"""Runs a list of commands in each process of a launcher, so that the imports are paid for once."""

import gc
import json
import os
import sys
from pathlib import Path
from unittest import mock

from lit_runner import main

NO_PICTURES = {
    "lit_runner.fitting.watching.render": lambda runs: "",
    "callbacks.specialization.heat_map_figure": lambda *_: mock.Mock(),
    "callbacks.samples.mark_mistakes": lambda *_: {},
}
"""Drawing, and finding the words that the report marks, take longer than a tiny model's training."""

if __name__ == "__main__":
    gc.disable()
    for target, stand_in in NO_PICTURES.items():
        mock.patch(target, stand_in).start()
    gc.freeze()
    gc.enable()
    statuses = []
    for args in json.loads(Path(sys.argv[1]).read_text()):
        try:
            main(args)
            statuses.append(0)
        except SystemExit as stop:
            statuses.append(stop.code)
    Path(f"{sys.argv[1]}.{os.environ['RANK']}").write_text(json.dumps(statuses))
