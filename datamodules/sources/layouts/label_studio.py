"""Label Studio's JSON export: tasks, each with its data and its annotations."""

import re
from typing import Any

from datamodules.sources.cells import BadRowError
from datamodules.sources.layouts.json_records import JsonRecords


def _objects(value: Any) -> list[dict[str, Any]]:
    return [each for each in value if isinstance(each, dict)] if isinstance(value, list) else []


class LabelStudio(JsonRecords):
    """A row is a task's data, with a column for its labels. `--data.target_column` names one of several controls."""

    def recognised(self) -> str | None:
        is_export = all(re.search(rf'"{key}"\s*:', self.head) for key in ("annotations", "data", "from_name"))
        return "Label Studio" if is_export and self.target and self.target.classes and super().recognised() else None

    def _labels(self, annotation: dict[str, Any], task: str) -> list[Any]:
        assert self.target is not None
        wants_spans, by_control = self.target.holds == "tags", dict[str, list[Any]]()
        for result in _objects(annotation.get("result")):
            value = result["value"] if isinstance(result.get("value"), dict) else {}
            if ("start" in value) == wants_spans and self.target.given in (None, result.get("from_name")):
                scalar = [value[key] for key in ("rating", "number") if key in value]
                found = [value] if wants_spans else value.get("choices", scalar)
                by_control.setdefault(str(result.get("from_name")), []).extend(found)
        if len(used := [name for name, found in by_control.items() if found]) > 1:
            raise BadRowError(f"{task} has labels for {' and '.join(used)} (choose with --data.target_column)")
        return sorted(by_control[used[0]], key=repr) if used else []

    def records(self, value: Any, is_whole_file: bool) -> list[Any]:
        assert self.target is not None
        if not isinstance(value, dict) or not isinstance(value.get("data"), dict):
            raise BadRowError("this is no Label Studio task")
        if self.target.optional:
            return [value["data"]]
        task = f"task {value.get('id', '')}".strip()
        done = [each for each in _objects(value.get("annotations")) if not each.get("was_cancelled")]
        answers = [self._labels(each, task) for each in [each for each in done if each.get("ground_truth")] or done]
        if not answers:
            raise BadRowError(f"{task} has not been annotated")
        if any(answer != answers[0] for answer in answers):
            raise BadRowError(f"the annotations of {task} disagree, and none is marked as the ground truth")
        data = {key: cell for key, cell in value["data"].items() if not self.target.answers_to(key)}
        return [data | {str(self.target.given or "label"): answers[0]}]
