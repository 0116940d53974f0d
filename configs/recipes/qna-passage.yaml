# Answers from a passage, in the form that T5 was taught SQuAD in. Add --data.train.
model:
  class_path: T5QnA
  init_args:
    pretrained: google-t5/t5-small
    lr: 1.0e-4
data:
  class_path: QnADataModule
  init_args:
    input_template: "question: {question} context: {context}"
    global_batch_size: 16
    max_input_length: 512
    max_target_length: 64
trainer:
  max_epochs: 2
  gradient_clip_val: 1.0
