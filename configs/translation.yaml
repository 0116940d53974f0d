# Translation. For your own pairs: --data.train my.tsv, or corpus/train.en with train.ro beside it
# fit chooses the rate, the length and more to suit the data. Whatever you set stands.
model:
  class_path: Translator
  init_args:
    pretrained: google-t5/t5-small
data:
  class_path: TranslationDataModule
  init_args:
    train: sample:translation
    source_lang: en
    target_lang: ro
    max_target_length: 256
