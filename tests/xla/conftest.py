import os
from importlib.util import find_spec

collect_ignore_glob = [] if find_spec("torch_xla") else ["*.py"]

# Unoptimised graphs compile several times faster.
os.environ["XLA_FLAGS"] = (
    "--xla_backend_optimization_level=0 --xla_llvm_disable_expensive_passes=true --xla_cpu_use_fusion_emitters=false"
)
