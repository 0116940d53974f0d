# Continued pretraining of a published T5 on the text of a domain. Add --data.train.
model:
  class_path: T5MLM
  init_args:
    pretrained: google-t5/t5-base
    lr: 3.0e-4
    schedule: noam
    warmup_steps: 1000
data:
  class_path: SpanCorruptionDataModule
  init_args:
    global_batch_size: 128
    max_input_length: 512
    val_fraction: 0.01
    max_val_examples: 2048
    num_workers: 2
val_every_n_steps: 1000
trainer:
  max_steps: 20000
  accumulate_grad_batches: 8
  gradient_clip_val: 1.0
  log_every_n_steps: 50
