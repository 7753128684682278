"""What a Transformer is trained to predict."""
