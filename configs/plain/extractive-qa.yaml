# Plain training, with the same settings for any data.
folds: 0
model:
  class_path: ExtractiveQA
  init_args:
    pretrained: distilbert/distilbert-base-cased-distilled-squad
    lr: 3.0e-5
    weight_decay: 0.01
data:
  class_path: ExtractiveQADataModule
  init_args:
    train: sample:extractive-qa
    global_batch_size: 16
trainer:
  max_epochs: 2
  gradient_clip_val: 1.0
