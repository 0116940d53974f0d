"""Settles the options that a config leaves open: by the task's rules for a new run, and as stored for an old one."""
