# Summarization. For your own documents: --data.train my.csv
# fit chooses the rate, the length and more to suit the data. Whatever you set stands.
model:
  class_path: Summarizer
  init_args:
    pretrained: google-t5/t5-small
data:
  class_path: SummarizationDataModule
  init_args:
    train: sample:summarization
