"""From a source, as the user names it, to records of text."""
