"""A run on disk: its folder, its settings, and how it is continued."""
