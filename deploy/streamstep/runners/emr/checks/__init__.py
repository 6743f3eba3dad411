"""The preflight checks, which run before anything is paid for."""
