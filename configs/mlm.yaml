# T5's span-corruption pretraining, continued on new text. For your own: --data.train corpus.txt
# fit chooses the rate, the length and more to suit the data. Whatever you set stands.
model:
  class_path: T5MLM
  init_args:
    pretrained: google-t5/t5-small
data:
  class_path: SpanCorruptionDataModule
  init_args:
    train: sample:mlm
    max_input_length: 512
trainer:
  log_every_n_steps: 50
