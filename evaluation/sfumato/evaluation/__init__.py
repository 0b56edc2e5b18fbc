"""How well protection hides people, and how well matchers still recognise them."""
