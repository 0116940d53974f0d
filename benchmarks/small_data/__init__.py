"""How good the default settings are on little data. Run it with `make bench-defaults`."""
