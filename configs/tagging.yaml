# A tag for each word: names, parts of speech. For your own: --data.train my.conll
# fit chooses the base model, the rate, the length and more to suit the data. Whatever you set stands.
model:
  class_path: Tagger
data:
  class_path: TaggingDataModule
  init_args:
    train: sample:tagging
