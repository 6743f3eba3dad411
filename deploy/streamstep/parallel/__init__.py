"""`map_reduce`: plain Python functions on a pool of processes."""

from collections.abc import Callable, Iterable

from streamstep.model.errors import Refused
lazy from streamstep.parallel.pool import Pool
lazy from streamstep.runners.machine import count_usable_cores


def map_reduce[Item, Mapped, Reduced](
    mapper: Callable[[Item], Mapped],
    reducer: Callable[[list[Mapped]], Reduced],
    items: Iterable[Item],
    workers: int | None = None,
    retries: int = 3,
) -> Reduced:
    """Return `reducer([mapper(item) for item in items])`, with every call made on a worker.

    A call that raises, or whose worker dies, is retried up to `retries` times. After that its
    error is raised here, with the item's index as a note and as the attribute `item_position`.
    Large NumPy arrays reach the workers through shared memory. A mapper cannot change them.
    """
    if (workers is not None and workers < 1) or retries < 0:
        raise Refused(
            f"map_reduce needs workers >= 1 and retries >= 0: got {workers=}, {retries=}.",
            code="invalid_option",
        )
    with Pool(workers or count_usable_cores(), retries) as pool:
        results = pool.map(mapper, items, "mapper")
        return pool.map(reducer, [results], "reducer")[0]
