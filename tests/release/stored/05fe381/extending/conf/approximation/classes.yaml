# Choose a class, and then a token within it.
_target_: classes.Classes
classes: 64 # the square root of the vocabulary is the cheapest
