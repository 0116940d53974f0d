"""Reads the sources that the user names, and turns them into records of text."""
