# A number for each text, or pair of texts. For your own: --data.train my.csv
# fit chooses the base model, the rate, the length and more to suit the data. Whatever you set stands.
model:
  class_path: Regressor
data:
  class_path: RegressionDataModule
  init_args:
    train: sample:regression
