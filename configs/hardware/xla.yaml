# The device that PJRT_DEVICE names, in its default precision.
trainer:
  accelerator: xla
