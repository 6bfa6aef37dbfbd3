"""Changes of the negative-sequence current, which show a short or an unbalanced supply."""
