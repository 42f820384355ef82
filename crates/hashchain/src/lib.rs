//! Sealstone's chained, sealed, append-only log.
