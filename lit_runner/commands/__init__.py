"""One module for each command, with a `run(command, args)` that `lit_runner.entry` calls, and what those share."""
