# mBART-25, English to Romanian. Add --data.train, such as WMT16's train.en with train.ro beside it.
model:
  class_path: Translator
  init_args:
    pretrained: facebook/mbart-large-cc25
    lr: 1.0e-5
data:
  class_path: TranslationDataModule
  init_args:
    source_lang: en_XX
    target_lang: ro_RO
    global_batch_size: 16
    max_input_length: 256
    max_target_length: 256
    max_val_examples: 2000
checkpoint:
  every_n_steps: 20
  keep: 3
trainer:
  max_epochs: 5
  gradient_clip_val: 5.0
