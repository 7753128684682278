"""The formats of other tools: Hugging Face, gensim, fastText and word2vec."""
