# AWS Trainium, under torchrun with one process for each core. TorchNeuron where it is installed, else XLA.
trainer:
  accelerator: neuron
  precision: bf16-mixed
