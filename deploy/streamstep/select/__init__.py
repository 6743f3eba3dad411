"""`streamstep select`: the kind of task that filters and deduplicates whole records."""
