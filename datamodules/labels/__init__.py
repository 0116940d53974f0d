"""A file for each kind of label: its encoding, its checks, and its part of `inspect`."""
