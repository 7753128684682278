"""Composing a config, checking which classes it may name, and instantiating them."""
