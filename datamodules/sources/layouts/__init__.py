"""A file for each named layout: recognising it, and turning it into rows."""

from datamodules.sources.layouts.base import Layout, RecordLayout
from datamodules.subclasses import import_modules

__all__ = ["Layout", "RecordLayout"]

import_modules(__name__)
