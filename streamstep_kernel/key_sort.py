"""The sort that frames and count lines share. native/key_sort.py describes its entries."""

from streamstep_kernel.loader import native
from streamstep_kernel.memory import Bytes, Ints

ENTRY_BYTES = 32  # for each key: its entry, and a spare one while it is moved
MAX_BUDGET = 1 << 31  # An entry has 32 bits for a position.


class KeyIndex:
    """An index of up to `capacity` keys. Reuse it: fresh pages can be a third of a sort's time."""

    def __init__(self, capacity: int) -> None:
        self.entries, self.count = Ints(2 * capacity), 0
        self._spare, self._stack = Ints(2 * capacity), Ints(3 * (capacity // 2 + 2))

    def copy_with_capacity(self, capacity: int) -> KeyIndex:
        """Return a copy with a larger `capacity`."""
        larger = KeyIndex(capacity)
        larger.entries.view[: 2 * self.count] = self.entries.view[: 2 * self.count]
        larger.count = self.count
        return larger

    def sort(self, text: Bytes) -> None:
        """Sort the entries by their keys in `text`."""
        native.sort_keys(text, self.entries, self.count, self._spare, self._stack, Ints(256))
