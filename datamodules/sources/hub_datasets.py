"""Loads `datasets` data sets, from the hub or from a `save_to_disk` folder, and makes a shard of each split."""

from typing import Any

from datamodules.errors import DataError
from datamodules.sources.split_names import NO_SPLIT, SPLIT_WORDS
from datamodules.sources.table import Shard

SAVED_DATASET_FILES = ("dataset_dict.json", "state.json")
"""`save_to_disk` leaves one of these in its folder."""


def load_from_hub(source: str) -> Any:
    """Load a source of the form `hf:NAME[,config=C][,split=S][,revision=R]`."""
    import datasets

    name, *assignments = source.removeprefix("hf:").split(",")
    settings = {}
    for assignment in assignments:
        key, _, value = assignment.partition("=")
        if key not in ("config", "split", "revision"):
            raise DataError(f"{source}: write a data set as hf:NAME[,config=C][,split=S][,revision=R].")
        settings[key] = value
    config = settings.pop("config", None)
    try:
        return datasets.load_dataset(name, config, **settings)
    except Exception as error:  # The hub, the file system and each builder raise their own.
        first_line = str(error).strip().partition("\n")[0]
        raise DataError(f"{source} cannot be loaded: {first_line}") from None


def load_saved(folder: str) -> Any:
    """Load what `save_to_disk` wrote."""
    import datasets

    try:
        return datasets.load_from_disk(folder)
    except Exception as error:
        raise DataError(f"{folder} is not a whole save_to_disk folder: {error}") from None


def _has_hidden_labels(dataset: Any) -> bool:
    """Return whether the first row has the label -1, with which benchmarks such as GLUE publish their test rows."""
    if len(dataset) == 0:
        return False
    class_columns = [column for column, feature in dataset.features.items() if hasattr(feature, "names")]
    return any(dataset[0][column] == -1 for column in class_columns)


def dataset_groups(loaded: Any, name: str, is_stored: bool = True) -> dict[str, list[Shard]]:
    """Return the shards of a `Dataset` or a `DatasetDict`, by split."""
    if not isinstance(loaded, dict):
        return {NO_SPLIT: [Shard(name, dataset=loaded, is_stored=is_stored)]}
    groups: dict[str, list[Shard]] = {}
    for split, dataset in loaded.items():
        group = SPLIT_WORDS.get(str(split), str(split))
        if group == "test" and len(loaded) > 1 and _has_hidden_labels(dataset):
            group = "unlabelled test"
        shard = Shard(f"{name}, split {split}", dataset=dataset, is_stored=is_stored)
        groups.setdefault(group, []).append(shard)
    return groups
