"""The two scripts as modules, for a program that wants the word rule or the summing."""

from streamstep.count.scripts import mapper, reducer

__all__ = ["mapper", "reducer"]
