"""The files that must be read into the index, and the batches in which they are."""

from collections import OrderedDict
from collections.abc import Sequence

from shadowd.index.ingest import Stale

FEW_FILES = 16
MIN_BATCH_FILES = 64  # Fewer take less time than a further worker takes to start.
BATCH_FILES = 500
BATCH_BYTES = 3 * 1024 * 1024

Batch = list[Stale]


class Backlog:
    """The project's own code comes first, and a fresh change before older ones of its kind."""

    def __init__(self) -> None:
        self.all_found = False  # Until then the rest is held back, since more of the core may turn up.
        self.being_read: list[Batch] = []
        self._core: OrderedDict[str, Stale] = OrderedDict()
        self._rest: OrderedDict[str, Stale] = OrderedDict()

    def __len__(self) -> int:
        return self.waiting + sum(map(len, self.being_read))

    @property
    def waiting(self) -> int:
        return len(self._core) + (len(self._rest) if self.all_found else 0)

    def add(self, files: Sequence[Stale]) -> None:
        for file in files:
            (self._core if file.is_core else self._rest)[file.path] = file

    def add_fresh(self, files: Sequence[Stale]) -> None:
        """A few files, as after an edit, go before all others."""
        for file in reversed(files):
            self._rest.pop(file.path, None)
            queue = self._core if file.is_core or len(files) <= FEW_FILES else self._rest
            queue[file.path] = file
            queue.move_to_end(file.path, last=False)

    def take(self, allowance: int, workers: int) -> Batch:
        """A large batch is cheaper to store, but every worker should get a part of the allowance."""
        count = min(allowance, max(MIN_BATCH_FILES, allowance // workers), BATCH_FILES)
        batch: Batch = []
        size = 0
        while len(batch) < count and size < BATCH_BYTES:
            _, file = (self._core or self._rest).popitem(last=False)
            batch.append(file)
            size += file.size
        self.being_read.append(batch)
        return batch

    def put_back_unfinished(self) -> None:
        while self.being_read:
            self.add_fresh(self.being_read.pop())
