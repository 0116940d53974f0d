from .deploy.folders import load as load
from .entry import main as main
from .report.callback import Report as Report
