"""The Hadoop transport: a manifest as the input, and sorted blocks as raw-bytes records."""
