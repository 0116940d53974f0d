# For a model that outgrows one device: weights, gradients and optimiser state are sharded over all.
model:
  init_args:
    gradient_checkpointing: true
trainer:
  strategy: fsdp2
