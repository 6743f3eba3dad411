"""Stand-ins for AWS that run real parts: a moto server, and Hadoop for EMR's steps."""
