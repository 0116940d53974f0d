# Every chip of a TPU VM, v4 or later, each in a process of its own.
trainer:
  accelerator: tpu
  precision: bf16-mixed
