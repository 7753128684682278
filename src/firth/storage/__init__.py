"""Models on disk: model folders and checkpoints. Opening one runs no code of its own."""
