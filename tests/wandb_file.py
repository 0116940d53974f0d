"""Reading an offline W&B run. The format is LevelDB's log: fragments of records, in 32 KiB blocks."""

import json
import struct

from wandb.proto.wandb_internal_pb2 import Record

_BLOCK, _HEADER = 32768, 7
_ENDS_A_RECORD = (1, 4)


def _records(content):
    offset, record = _HEADER, b""
    while offset + _HEADER <= len(content):
        if (left := -offset % _BLOCK) and left < _HEADER:
            offset += left
            continue
        length, kind = struct.unpack_from("<HB", content, offset + 4)
        offset += _HEADER + length
        record += content[offset - length : offset]
        if kind in _ENDS_A_RECORD:
            yield Record.FromString(record)
            record = b""


def _values(items):
    return {item.key or ".".join(item.nested_key): json.loads(item.value_json) for item in items}


class OfflineRun:
    """All the starts of a run in a run folder."""

    def __init__(self, run_dir):
        self.files = sorted(run_dir.glob("wandb/offline-run-*/*.wandb"))
        records = [record for file in self.files for record in _records(file.read_bytes())]
        self.starts = [record.run for record in records if record.HasField("run")]
        self.config = _values(self.starts[-1].config.update)
        self.history = [_values(record.history.item) for record in records if record.HasField("history")]
        self.summary = {}
        for record in records:
            self.summary |= _values(record.summary.update) if record.HasField("summary") else {}
        self.exit_codes = [record.exit.exit_code for record in records if record.HasField("exit")]
        self.preemptions = sum(record.HasField("preempting") for record in records)
        self.artifacts = [record.artifact for record in records if record.HasField("artifact")]

    def media(self, key):
        """The file of each table or image that was logged under `key`, by step."""
        found = {}
        for row in self.history:
            for name in row.get(f"{key}.filenames") or filter(None, [row.get(f"{key}.path")]):
                paths = (file.parent / "files" / name for file in self.files)
                found[row["trainer/global_step"]] = next(path for path in paths if path.exists())
        return found

    def history_of(self, key):
        return {row["trainer/global_step"]: row[key] for row in self.history if key in row}

    def steps(self, key):
        return [row["trainer/global_step"] for row in self.history if key in row]
