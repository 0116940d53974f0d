"""Runs a list of commands in each process of a launcher, so that the imports are paid for once."""

import json
import os
import sys
from pathlib import Path

from lit_runner import main

if __name__ == "__main__":
    statuses = []
    for args in json.loads(Path(sys.argv[1]).read_text()):
        try:
            main(args)
            statuses.append(0)
        except SystemExit as stop:
            statuses.append(stop.code)
    Path(f"{sys.argv[1]}.{os.environ['RANK']}").write_text(json.dumps(statuses))
