"""The choice among torch's attention kernels."""

import torch


class CudnnAttention:
    """Keeps SDPA from cuDNN while shapes vary. Recent GPUs prefer it, and it plans each shape for about 0.4 s.

    The switch is global and not a context, so that recomputation in the backward pass finds it as it was.
    """

    def __init__(self) -> None:
        self._was_on: bool | None = None

    def choose(self, static_shapes: bool) -> None:
        """Set the switch for the next batch. Where the user has turned it off, it stays off."""
        if self._was_on is None:
            self._was_on = torch.backends.cuda.cudnn_sdp_enabled()
        torch.backends.cuda.enable_cudnn_sdp(self._was_on and static_shapes)

    def restore(self) -> None:
        """Leave the switch as it was found."""
        if self._was_on is not None:
            torch.backends.cuda.enable_cudnn_sdp(self._was_on)
            self._was_on = None
