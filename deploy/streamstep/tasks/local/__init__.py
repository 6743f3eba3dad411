"""The local transport: threads or processes, with files in place of the shuffle."""
