"""LightningDataModules: files in, packed batches out.

`__init__.pyi` lists the public names. Each is imported on first use, since `--help` and the engines need no torch.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
