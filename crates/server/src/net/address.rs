//! The addresses at which members reach each other.

use tonic::codegen::http::uri::Authority;

/// Checks that `text` is a HOST:PORT at which a peer could reach a member.
///
/// # Errors
///
/// Says what is expected instead.
pub fn check_peer_address(text: &str) -> Result<(), &'static str> {
    let is_usable = text.parse().is_ok_and(|address: Authority| {
        let is_a_host = !["", "0.0.0.0", "[::]"].contains(&address.host());
        is_a_host && address.port_u16().is_some_and(|port| port > 0) && !text.contains('@')
    });
    is_usable
        .then_some(())
        .ok_or("a peer address is HOST:PORT, with a host at which other machines reach the member")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_peer_address_names_one_host_and_a_port() {
        for address in ["10.0.0.1:7800", "[::1]:7800", "db-1.example:7800", "db_1:7800"] {
            assert!(check_peer_address(address).is_ok(), "{address}");
        }
        let malformed = ["", "a", ":1", "::1:1", "http://a:1", "a/b:1", "u@a:1", "a b:1"];
        for address in malformed.into_iter().chain(["a:0", "a:65536", "0.0.0.0:1", "[::]:1"]) {
            assert!(check_peer_address(address).is_err(), "{address}");
        }
    }
}
