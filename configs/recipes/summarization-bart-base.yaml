# Summaries of long documents with facebook/bart-base, and beam search. Add --data.train.
model:
  class_path: Summarizer
  init_args:
    pretrained: facebook/bart-base
    lr: 3.0e-5
    weight_decay: 0.01
    warmup_fraction: 0.05
    label_smoothing: 0.1
    num_beams: 4
    generation: {no_repeat_ngram_size: 3}
data:
  class_path: SummarizationDataModule
  init_args:
    global_batch_size: 16
    max_input_length: 1024
    max_target_length: 128
    max_val_examples: 500
trainer:
  max_epochs: 3
  gradient_clip_val: 1.0
