# BERT's usual fine-tuning, for tens of thousands of short texts. Add --data.train.
model:
  class_path: BertClassifier
  init_args:
    pretrained: google-bert/bert-base-uncased
    lr: 2.0e-5
    weight_decay: 0.01
data:
  class_path: ClassificationDataModule
  init_args:
    global_batch_size: 64
    max_input_length: 64
trainer:
  max_epochs: 2
  gradient_clip_val: 1.0
