# Any number of labels for each text. For your own: --data.train my.csv
model:
  class_path: MultiLabelClassifier
  init_args:
    pretrained: google-bert/bert-base-uncased
    lr: 5.0e-5
    weight_decay: 0.01
data:
  class_path: MultiLabelDataModule
  init_args:
    train: sample:multi-label
    global_batch_size: 16
trainer:
  max_epochs: 4
  gradient_clip_val: 1.0
