"""The compiled engines that train word vectors."""
