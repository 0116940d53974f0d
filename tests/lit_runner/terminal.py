"""A stand-in for a terminal."""

import io
from contextlib import contextmanager, redirect_stderr, redirect_stdout


class Terminal(io.StringIO):
    def isatty(self):
        return True

    @property
    def drawn(self):
        """Every state that a line has had."""
        return [state.strip() for state in self.getvalue().splitlines() if state.strip()]

    @property
    def screen(self):
        """The lines that are left at the end. A second bar under the first would have moved the cursor up."""
        assert "\x1b[A" not in self.getvalue()
        lines = []
        for written in self.getvalue().split("\n"):
            line = ""
            for state in written.split("\r"):
                line = state + line[len(state) :]
            lines.append(line.rstrip())
        return "\n".join(lines).rstrip().splitlines()


@contextmanager
def terminal():
    with redirect_stdout(Terminal()) as shown, redirect_stderr(shown):
        yield shown
