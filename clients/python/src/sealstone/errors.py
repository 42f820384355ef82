"""What can go wrong with a call. Each reason of the store has a class."""

import grpc


class Error(Exception):
    """The base of this package's exceptions."""

    status: grpc.StatusCode | None = None
    """The gRPC status, unless the client itself has found the fault."""


class ConfigError(Error, ValueError):
    """The endpoints or the TLS settings are unusable."""


class ClientClosed(Error):
    """The client has been closed."""


class ConnectionFailed(Error):
    """No whole answer arrived. A write that this leaves in doubt raises `OutcomeUnknown`."""


class Unreachable(ConnectionFailed):
    """The call has not reached a store, so it has had no effect."""


class StoreError(Error):
    """The store refused the call or could not carry it out.

    A reason from a later release raises this class itself.
    """

    reason: str = "REASON_UNSPECIFIED"
    """The name of the cause, as the server sent it."""


class HeartbeatRefused(StoreError):
    """The store does not satisfy a heartbeat that the client holds."""


class RolledBack(HeartbeatRefused):
    """The store is older than a heartbeat that the client holds."""

    reason = "REASON_ROLLED_BACK"


class Forked(HeartbeatRefused):
    """The heartbeat is from another history or another store."""

    reason = "REASON_FORKED"


class Restored(HeartbeatRefused):
    """The owner has accepted the loss of what the heartbeat covers."""

    reason = "REASON_RESTORED"


class HeartbeatTooOld(HeartbeatRefused):
    """The heartbeat is older than the history that the store keeps."""

    reason = "REASON_HEARTBEAT_TOO_OLD"


class Tampered(StoreError):
    """The store's files were changed."""

    reason = "REASON_TAMPERED"


class Fenced(StoreError):
    """Another instance has taken the store over."""

    reason = "REASON_FENCED"


class NoQuorum(StoreError):
    """Too few witnesses or members answer. Nothing was done."""

    reason = "REASON_NO_QUORUM"


class PermissionDenied(StoreError):
    """The client lacks a right."""

    reason = "REASON_PERMISSION_DENIED"


class WrongKey(StoreError):
    """The store belongs to another key."""

    reason = "REASON_WRONG_KEY"


class ReadOnly(StoreError):
    """The store is served read-only."""

    reason = "REASON_READ_ONLY"


class WritesHalted(StoreError):
    """An earlier write failed, so none is taken for now."""

    reason = "REASON_WRITES_HALTED"


class OutOfSpace(StoreError):
    """The server's disk is full. Nothing was written."""

    reason = "REASON_OUT_OF_SPACE"


class LimitExceeded(StoreError):
    """The request or its reply is too large. Nothing was written."""

    reason = "REASON_LIMIT_EXCEEDED"


class InvalidInput(StoreError):
    """The request is malformed. Nothing was written."""

    reason = "REASON_INVALID_INPUT"


class NoSuchKeyspace(StoreError):
    """The keyspace does not exist."""

    reason = "REASON_NO_SUCH_KEYSPACE"


class Busy(StoreError):
    """The client's share of the server is taken. Nothing was done."""

    reason = "REASON_BUSY"


class ScanStalled(StoreError):
    """The scan went unread for too long."""

    reason = "REASON_SCAN_STALLED"


class Conflict(StoreError):
    """The transaction was rolled back because of another."""

    reason = "REASON_CONFLICT"


class LockTimeout(StoreError):
    """A transaction held a lock for too long. Nothing was written."""

    reason = "REASON_LOCK_TIMEOUT"


class TransactionIdle(StoreError):
    """The transaction was rolled back because its client was silent."""

    reason = "REASON_TRANSACTION_IDLE"


class NotPrepared(StoreError):
    """No transaction of this name is prepared."""

    reason = "REASON_NOT_PREPARED"


class AlreadyExists(StoreError):
    """What the call would make is there already."""

    reason = "REASON_ALREADY_EXISTS"


class OutcomeUnknown(StoreError):
    """The write may or may not have been applied."""

    reason = "REASON_OUTCOME_UNKNOWN"


class Closed(StoreError):
    """The server is shutting down."""

    reason = "REASON_CLOSED"


class Io(StoreError):
    """The server's disk failed."""

    reason = "REASON_IO"


class Unspecified(StoreError):
    """The cause has no name."""

    reason = "REASON_UNSPECIFIED"
