"""Each file here recognises one named layout, and turns it into rows."""

from datamodules.sources.layouts.base import Layout, RecordLayout
from datamodules.subclasses import import_modules

__all__ = ["Layout", "RecordLayout"]

import_modules(__name__)
