"""What a job is: Job, Step, Result, their options and settings, and the errors."""
