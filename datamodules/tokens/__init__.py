"""Text as token ids: making them, storing them, and reading them back as examples."""
