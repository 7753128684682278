# Pieces of words, by byte-pair encoding of the training split. Any text comes back unchanged.
_target_: firth.corpus.BPETokenizer
vocab_size: ${oc.select:size.vocab_size,8000} # with the 256 bytes; a small corpus gives fewer
