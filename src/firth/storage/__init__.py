"""Model folders and checkpoints. Opening either never runs code from the file."""
