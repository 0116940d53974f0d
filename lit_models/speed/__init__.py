"""Other ways to the stock model's result, which suit a device better."""
