# BERT's masked-LM, continued on new text. For your own: --data.train corpus.txt
# fit chooses the rate, the length and more to suit the data. Whatever you set stands.
model:
  class_path: BertMLM
  init_args:
    pretrained: google-bert/bert-base-uncased
data:
  class_path: MaskedTextDataModule
  init_args:
    train: sample:mlm
