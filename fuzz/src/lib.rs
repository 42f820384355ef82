//! What the fuzz targets share.

pub mod disk;
pub mod edit;
pub mod forge;
pub mod input;
pub mod store;

use input::Input;

/// Runs the mode that the first byte picks. Keys are seeded, so that an input replays exactly.
pub fn run(bytes: &[u8], modes: &[fn(Input<'_>)]) {
    let mut input = Input(bytes);
    authcrypto::audit::start(1);
    modes[input.below(modes.len())](input);
    assert_eq!(authcrypto::audit::finish().reuses, 0, "a nonce was used twice");
}
