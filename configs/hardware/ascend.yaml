# Every Huawei Ascend device of this machine.
trainer:
  accelerator: npu
