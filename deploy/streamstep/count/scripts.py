"""Makes the two scripts importable, with no top-level `mapper` or `reducer` in site-packages."""

from typing import TYPE_CHECKING

from streamstep.storage.bundle import ROOT

__path__ = [str(ROOT)]
__all__ = ["mapper", "reducer"]

if TYPE_CHECKING:  # At run time they are submodules, found on __path__.
    import mapper
    import reducer
