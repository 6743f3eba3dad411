"""What Hadoop Streaming defines: commands, arguments, lines and logs."""
