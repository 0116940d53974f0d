# Text classification. For your own texts and labels: --data.train my.csv
# fit chooses the base model, the rate, the length and more to suit the data. Whatever you set stands.
model:
  class_path: BertClassifier
data:
  class_path: ClassificationDataModule
  init_args:
    train: sample:classification
