//! Sealstone's encrypted, tamper-evident LSM engine.
