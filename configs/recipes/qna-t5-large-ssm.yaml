# Closed-book QnA from google/t5-large-ssm, which was pretrained on salient spans. Add --data.train.
model:
  class_path: T5QnA
  init_args:
    pretrained: google/t5-large-ssm
    lr: 1.0e-4
    max_new_tokens: 64
data:
  class_path: QnADataModule
  init_args:
    global_batch_size: 8
    max_input_length: 128
    max_target_length: 64
trainer:
  max_epochs: 2
  gradient_clip_val: 1.0
