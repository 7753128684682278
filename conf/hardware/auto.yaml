# Uses the CPU if word2vec's fused CPU kernel applies, and otherwise a GPU if there is one.
accelerator: auto
devices: 1
threads: null # CPU threads; by default all that the process may use
