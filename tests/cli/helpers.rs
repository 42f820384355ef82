//! What the other scenarios rely on in their shared helpers.

use std::collections::BTreeSet;

use crate::support::free_address;

/// Among this many ports drawn at random, about twenty would repeat.
#[test]
fn no_address_is_given_out_twice() {
    let addresses: BTreeSet<String> = (0..1000).map(|_| free_address()).collect();
    assert_eq!(addresses.len(), 1000);
}
