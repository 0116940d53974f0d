# Plain training, with the same settings for any data. Runs of 0.2.0 are found by these values: do not change them.
model:
  class_path: Translator
  init_args:
    pretrained: google-t5/t5-small
    lr: 3.0e-4
data:
  class_path: TranslationDataModule
  init_args:
    train: sample:translation
    source_lang: en
    target_lang: ro
    global_batch_size: 16
    max_input_length: 256
    max_target_length: 256
trainer:
  max_epochs: 3
  gradient_clip_val: 1.0
