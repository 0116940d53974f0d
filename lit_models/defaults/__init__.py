"""The rules by which a run's settings follow its data. There is a file for each kind of task."""
