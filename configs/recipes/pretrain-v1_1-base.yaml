# T5 v1.1 base from nothing, at the T5 paper's baseline budget of 2^19 steps of 128 x 512 tokens.
# Add --data.train, and --model.tokenizer for a vocabulary of your own.
model:
  class_path: T5MLM
  init_args:
    pretrained: google/t5-v1_1-base
    from_scratch: true
    dropout: 0.0
    optimizer: adafactor
    scale_parameter: true
    # 1 / sqrt(step) from step 10,000 on. The paper holds 0.01 until then; noam rises to it.
    lr: 0.01
    schedule: noam
    warmup_steps: 10000
data:
  class_path: SpanCorruptionDataModule
  init_args:
    global_batch_size: 128
    max_input_length: 512
    val_fraction: 0.001
    max_val_examples: 4096
    num_workers: 4
val_every_n_steps: 5000
trainer:
  max_steps: 524288
  accumulate_grad_batches: 4
  log_every_n_steps: 50
