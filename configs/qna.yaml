# Closed-book question answering. For your own questions: --data.train my.csv
# fit chooses the rate, the length and more to suit the data. Whatever you set stands.
model:
  class_path: T5QnA
  init_args:
    pretrained: google-t5/t5-small
data:
  class_path: QnADataModule
  init_args:
    train: sample:qna
