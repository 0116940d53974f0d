"""Quicker or leaner ways to the result that the stock model gives."""
