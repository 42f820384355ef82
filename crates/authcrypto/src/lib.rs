//! Sealstone's keys, sealing and MACs.
