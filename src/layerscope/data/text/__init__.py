"""Words, sentences, tags and languages."""
