"""Devices, precision and processes."""

import os

PJRT_DEVICE_IS_GIVEN = "PJRT_DEVICE" in os.environ
"""Read before the libraries import torch-xla, which sets the variable to CPU where it finds no device."""
