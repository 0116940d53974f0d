"""How a data module reads its files: what the user has said, and what the training data has shown."""

from dataclasses import dataclass, field, replace

from datamodules.sources.groups import Splitting
from datamodules.sources.reader import Reader
from datamodules.sources.record import ReadReport
from datamodules.sources.roles import Role
from datamodules.sources.table import ReadOptions


@dataclass
class ReadSettings:
    """The settings for the readers of all splits.

    Attributes:
        options: The encoding, the delimiter, the template and the like.
        keep_columns: The columns to copy into predictions, by their names there.
        keeps_all: Whether every column is copied.
        group_column: The column whose value makes rows a group, if the user has named one.
        time_column: The column of the training rows' times, likewise.
        column_names: The name of each role's column in the training data. Other splits prefer these names.
        column_count: How many columns the training data has, where that is known.
        later_files: The splits whose files were given after the training. Each has the names of the `file_options`
            that were given for the training file, and so may not fit the split's own files.
    """

    options: ReadOptions
    keep_columns: dict[str, str | int] = field(default_factory=dict)
    keeps_all: bool = False
    group_column: str | int | None = None
    time_column: str | int | None = None
    column_names: dict[str, str] = field(default_factory=dict)
    column_count: int | None = None
    later_files: dict[str, frozenset[str]] = field(default_factory=dict)

    def learn_from(self, training_report: ReadReport) -> None:
        """Remember the columns of the training data, whether it has pairs, and any template that its layout sets."""
        self.column_names = training_report.columns
        self.column_count = training_report.column_count
        template = self.options.template or training_report.template
        self.options = replace(self.options, template=template, has_pairs=training_report.has_pairs)

    def configure(self, reader: Reader, split: str, by_row: bool) -> None:
        """Apply to a task's reader the settings that depend on the split.

        Args:
            reader: The reader to change.
            split: The split that it will read.
            by_row: Whether each example is one row, so that a prediction can carry that row's cells.
        """
        if by_row and split in ("test", "predict"):
            reader.keep = self.keep_columns
            reader.keeps_all = self.keeps_all
        inherited = self.later_files.get(split)
        if inherited:
            reader.options = reader.options.for_later_file(inherited, self.column_count)
            reader.roles = [role.for_later_file(inherited) for role in reader.roles]
        if split != "predict":  # To predict for, a conversation is one row, which is shown whole.
            reader.roles[0] = replace(reader.roles[0], most_tokens=reader.options.history_tokens)
            reader.splitting = Splitting(self._splitting_roles(split), by_row and reader.options.finds_groups)

    def _splitting_roles(self, split: str) -> tuple[Role, ...]:
        """Return the columns of groups and times. Only training rows have times, and only they must have groups."""
        roles = []
        group_column = self._group_column_of(split)
        if group_column is not None:
            roles.append(Role("group", given=group_column, general=False, optional=split != "train"))
        if self.time_column is not None and split == "train":
            roles.append(Role("time", given=self.time_column, general=False))
        return tuple(roles)

    def _group_column_of(self, split: str) -> str | int | None:
        """Return a split's column of groups. A position that was given for the training file stands for its name."""
        if split == "train" or not str(self.group_column).isdecimal():
            return self.group_column
        inherited = self.later_files.get(split)
        if inherited is None:
            return self.column_names.get("group", self.group_column)
        return self.column_names.get("group") if "group_column" in inherited else self.group_column
