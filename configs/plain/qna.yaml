# Plain training, with the same settings for any data. Runs of 0.2.0 are found by these values: do not change them.
model:
  class_path: T5QnA
  init_args:
    pretrained: google-t5/t5-small
    lr: 1.0e-3
data:
  class_path: QnADataModule
  init_args:
    train: sample:qna
    global_batch_size: 32
    max_input_length: 128
    max_target_length: 64
trainer:
  max_epochs: 6
  gradient_clip_val: 1.0
