"""Where the config, the tokenizer and the weights come from."""
