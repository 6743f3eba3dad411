"""Plans a run, uploads its files and sends its request."""
