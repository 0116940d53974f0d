from .choosing.library import choose as choose
from .deploy.folders import load as load
from .entry import main as main
from .report.callback import Report as Report
