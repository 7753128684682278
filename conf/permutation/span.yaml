# Predicts spans of 1 to 5 whole words, in a random order or from left to right. Some rows may predict every token.
_target_: firth.transformer.Span
k: ${oc.select:size.k,6} # one token in k is a target
left_to_right: ${oc.select:size.left_to_right,0.0} # the fraction of rows whose targets are predicted from left to right
every_token: ${oc.select:size.every_token,0.0} # the fraction of rows in which every token is a target
