"""Changes that are applied together."""

from ._data import Data, key_range, to_bytes
from ._wire import Entry, Operation


class Batch:
    """Changes that `write` applies in order, all or none.

    A change that names no `keyspace` goes to that of the client which writes the batch.
    """

    def __init__(self) -> None:
        self._operations: list[Operation] = []

    def put(self, key: Data, value: Data, *, keyspace: str = "") -> "Batch":
        """Sets a key."""
        return self._add(keyspace, Operation(put=Entry(key=to_bytes(key), value=to_bytes(value))))

    def delete(self, key: Data, *, keyspace: str = "") -> "Batch":
        """Removes a key."""
        return self._add(keyspace, Operation(delete=to_bytes(key)))

    def delete_range(self, start: Data, end: Data | None, *, keyspace: str = "") -> "Batch":
        """Removes the keys from `start` up to, but without, `end`. `None` means no upper bound."""
        return self._add(keyspace, Operation(delete_range=key_range(start, end)))

    def _add(self, keyspace: str, operation: Operation) -> "Batch":
        # Unlike the constructor, this refuses `None`.
        operation.keyspace = keyspace
        self._operations.append(operation)
        return self

    def __len__(self) -> int:
        return len(self._operations)
