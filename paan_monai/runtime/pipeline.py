"""Working on several items of a stream at once, with the results in order."""

import queue
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor

SOURCE_PATIENCE = 1.0  # seconds to wait, after an early stop, for a source that is in the middle of an item


def map_in_order[Item, Output](work: Callable[[Item], Output], items: Iterable[Item], workers: int) -> Iterator[Output]:
    """Yield ``work(item)`` for each item, in order, each as soon as it is done.

    ``items`` is read on a thread of its own, so a source that waits for its next item holds back no result. It is
    read at most ``workers + 1`` items ahead of the consumer, which keeps every worker busy, and bounds both memory
    and the lag behind a live source. An error from the source or from ``work`` is raised in its turn.
    """
    pending: queue.SimpleQueue[Future[Output] | BaseException | None] = queue.SimpleQueue()
    room = threading.Semaphore(workers)
    stopped = threading.Event()
    pool = ThreadPoolExecutor(workers, thread_name_prefix="paan-worker")

    def feed() -> None:
        try:
            for item in items:
                pending.put(pool.submit(work, item))
                room.acquire()
                if stopped.is_set():
                    break
        except BaseException as error:
            pending.put(error)
        pending.put(None)

    feeder = threading.Thread(target=feed, name="paan-source", daemon=True)
    feeder.start()
    try:
        while (entry := pending.get()) is not None:
            if isinstance(entry, BaseException):
                raise entry
            output = entry.result()
            room.release()
            yield output
    finally:
        stopped.set()
        room.release()
        pool.shutdown(cancel_futures=True)
        feeder.join(SOURCE_PATIENCE)
