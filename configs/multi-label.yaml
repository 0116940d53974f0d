# Any number of labels for each text. For your own: --data.train my.csv
# fit chooses the base model, the rate, the length and more to suit the data. Whatever you set stands.
model:
  class_path: MultiLabelClassifier
data:
  class_path: MultiLabelDataModule
  init_args:
    train: sample:multi-label
