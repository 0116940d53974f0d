# Plain training, with the same settings for any data. Runs of 0.2.0 are found by these values: do not change them.
model:
  class_path: Summarizer
  init_args:
    pretrained: google-t5/t5-small
    lr: 3.0e-4
data:
  class_path: SummarizationDataModule
  init_args:
    train: sample:summarization
    global_batch_size: 8
    max_input_length: 512
    max_target_length: 128
trainer:
  max_epochs: 3
  gradient_clip_val: 1.0
