# A T5 v1.1 of 2.5 million weights that learns visibly on a CPU, from a few megabytes of text.
# Add --data.train, and --model.tokenizer with a vocabulary of about 4,000 pieces.
model:
  class_path: T5MLM
  init_args:
    pretrained: google-t5/t5-small
    from_scratch: true
    config_overrides:
      d_model: 128
      d_kv: 32
      d_ff: 384
      num_heads: 4
      num_layers: 4
      num_decoder_layers: 2
      feed_forward_proj: gated-gelu
      tie_word_embeddings: false
    dropout: 0.0
    optimizer: adamw_scaled
    lr: 0.05
    weight_decay: 0.03
    schedule: wsd
    warmup_steps: 40
    decay_fraction: 0.4
data:
  class_path: SpanCorruptionDataModule
  init_args:
    global_batch_size: 32
    max_input_length: 48
    max_val_examples: 1024
val_every_n_steps: 200
trainer:
  max_steps: 1600
  gradient_clip_val: 1.0
  log_every_n_steps: 50
