# Plain training, with the same settings for any data. Runs of 0.2.0 are found by these values: do not change them.
model:
  class_path: T5MLM
  init_args:
    pretrained: google-t5/t5-small
    lr: 3.0e-4
data:
  class_path: SpanCorruptionDataModule
  init_args:
    train: sample:mlm
    global_batch_size: 4
    max_input_length: 512
trainer:
  max_epochs: 5
  gradient_clip_val: 1.0
  log_every_n_steps: 50
