# Subwords, learned by byte-pair encoding of the training split. The encoding is lossless.
_target_: firth.corpus.BPETokenizer
vocab_size: ${oc.select:size.vocab_size,8000} # includes the 256 bytes; a small corpus gives fewer tokens
