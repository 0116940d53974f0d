# BERT for about ten thousand short texts in many classes, such as intents. Add --data.train.
model:
  class_path: BertClassifier
  init_args:
    pretrained: google-bert/bert-base-uncased
    lr: 1.0e-4
    warmup_steps: 120
    weight_decay: 0.01
    label_smoothing: 0.1
data:
  class_path: ClassificationDataModule
  init_args:
    global_batch_size: 32
    max_input_length: 128
    val_fraction: 0.03
trainer:
  max_epochs: 4
  gradient_clip_val: 1.0
