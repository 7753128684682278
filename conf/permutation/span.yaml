# Spans of 1 to 5 whole words, in a uniform order or from left to right. Some rows may predict every token.
_target_: firth.transformer.Span
k: ${oc.select:size.k,6} # one token in k is a target
left_to_right: ${oc.select:size.left_to_right,0.0} # the share of the rows whose targets come in the order of the text
every_token: ${oc.select:size.every_token,0.0} # the share of the rows in which every token is a target
