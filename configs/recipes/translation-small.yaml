# An mBART of 2 million weights, from nothing, that learns short sentences on a CPU. Add --data.train, and
# --model.tokenizer from `tokenizer --family mbart --vocab_size 4000`. It is set for English to Romanian.
model:
  class_path: Translator
  init_args:
    pretrained: configs/architectures/mbart-small.json
    from_scratch: true
    lr: 1.5e-3
    weight_decay: 0.05
    warmup_steps: 200
    label_smoothing: 0.1
data:
  class_path: TranslationDataModule
  init_args:
    source_lang: en
    target_lang: ro
    global_batch_size: 64
    max_input_length: 64
    max_target_length: 64
trainer:
  max_epochs: 14
  check_val_every_n_epoch: 2
  gradient_clip_val: 1.0
  log_every_n_steps: 50
