# Every GPU of this machine, each with a whole copy of the model. Unlike the default, it fails where there is none.
trainer:
  accelerator: gpu
  devices: -1
  strategy: ddp
