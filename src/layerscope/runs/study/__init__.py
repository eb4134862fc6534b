"""The steps of a study: choosing its questions, resuming, measuring and storing."""
