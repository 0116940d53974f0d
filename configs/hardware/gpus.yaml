# Every GPU of this machine, each with a whole copy of the model.
trainer:
  accelerator: gpu
  devices: -1
  strategy: ddp
