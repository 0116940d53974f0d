# The answer to a question, marked in its passage. For your own: --data.train squad.json
# fit chooses the base model, the rate, the length and more to suit the data. Whatever you set stands.
model:
  class_path: ExtractiveQA
data:
  class_path: ExtractiveQADataModule
  init_args:
    train: sample:extractive-qa
