"""Devices, precision and processes."""

import os

PJRT_DEVICE_IS_GIVEN = "PJRT_DEVICE" in os.environ
"""Whether the user set it. This is read before torch-xla is imported, which sets it to CPU if it finds no device."""
