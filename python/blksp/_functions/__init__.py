"""Turns FlexAttention's mask and score functions into the library's source text."""
