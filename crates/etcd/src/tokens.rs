//! The tokens that `Authenticate` hands out.
//!
//! A token is signed with a secret that all members have, so any of them takes it, and issuing one
//! writes nothing. As in etcd, it ends on a member that has not seen it for five minutes.

use std::collections::HashMap;
use std::time::{SystemTime, UNIX_EPOCH};

use authcrypto::{MAC_LEN, Mac, MacKey, Secret};
use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD as BASE64};
use machine::etcd::{Auth, Login};
use parking_lot::Mutex;
use prost::Message;

/// A token's life after its issue or its last use, in seconds of the host's clock.
const LIFE: u64 = 300;
/// If more tokens are in use, the further ones end five minutes after their issue.
const MAX_REMEMBERED: usize = 65_536;

/// When each token was last used here.
#[derive(Default)]
pub(crate) struct Tokens(Mutex<Uses>);

#[derive(Default)]
struct Uses {
    last: HashMap<Mac, u64>,
    swept_at: u64,
}

#[derive(Message)]
#[prost(skip_debug)]
struct Claims {
    #[prost(message, required, tag = 1)]
    login: Login,
    #[prost(uint64, tag = 2)]
    issued_at: u64,
}

pub(crate) fn now() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |time| time.as_secs())
}

/// A token for a user whose password has been checked against `auth`. There is none while that is
/// off, or for a user without a password.
pub(crate) fn issue(auth: &Auth, name: String, now: u64) -> Option<String> {
    let login = Login { stamp: Some(auth.stamp(&name)?), name };
    let claims = Claims { login, issued_at: now }.encode_to_vec();
    Some(BASE64.encode([&claims[..], &key(auth)?.sign(&[&claims])].concat()))
}

fn key(auth: &Auth) -> Option<MacKey> {
    Some(MacKey::new(&Secret::from_bytes(auth.token_secret.as_deref()?.try_into().ok()?)))
}

impl Tokens {
    /// What `token` says, or [`Login::INVALID`] if it is malformed or has run out. Returns `None` if
    /// it is not signed with the secret of `auth`. Its stamp is checked with each right.
    pub fn open(&self, auth: &Auth, token: &[u8], now: u64) -> Option<Login> {
        let token = BASE64.decode(token).unwrap_or_default();
        let Some((claims, mac)) = token.split_last_chunk::<MAC_LEN>() else {
            return Some(Login::INVALID);
        };
        key(auth)?.verify(&[claims], mac).ok()?;
        let Claims { login, issued_at } = Claims::decode(claims).ok()?;
        let mut uses = self.0.lock();
        let is_live = |since: u64| now < since.saturating_add(LIFE);
        if now.abs_diff(uses.swept_at) >= LIFE {
            uses.swept_at = now;
            uses.last.retain(|_, last| is_live(*last));
        }
        let last = uses.last.get(mac).copied();
        if !is_live(last.unwrap_or(0).max(issued_at)) {
            return Some(Login::INVALID);
        }
        if last.is_some() || uses.last.len() < MAX_REMEMBERED {
            uses.last.insert(*mac, now);
        }
        Some(login)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn auth(secret: u8) -> Auth {
        let ada = machine::etcd::User { password_hash: Some(vec![1]), ..Default::default() };
        Auth {
            token_secret: Some(vec![secret; 32]),
            users: [("ada".into(), ada)].into(),
            ..Auth::default()
        }
    }

    #[test]
    fn a_token_lives_for_as_long_as_it_is_used() {
        let token = issue(&auth(1), "ada".into(), 1000).unwrap();
        let tokens = Tokens::default();
        let name_at = |now| tokens.open(&auth(1), token.as_bytes(), now).map(|login| login.name);
        for now in [1299, 1598, 1897] {
            assert_eq!(name_at(now).as_deref(), Some("ada"));
        }
        assert_eq!(name_at(2197).as_deref(), Some(""));
        assert!(Tokens::default().open(&auth(1), token.as_bytes(), 1300) == Some(Login::INVALID));
    }

    #[test]
    fn no_changed_token_and_none_under_another_secret_counts() {
        let token = issue(&auth(1), "ada".into(), 0).unwrap().into_bytes();
        let opens = |auth: &Auth, token: &[u8]| {
            Tokens::default().open(auth, token, 0).is_some_and(|it| it != Login::INVALID)
        };
        assert!(opens(&auth(1), &token));
        assert!(!opens(&auth(2), &token) && !opens(&Auth::default(), &token));
        for at in 0..token.len() {
            let mut changed = token.clone();
            changed[at] = if changed[at] == b'A' { b'B' } else { b'A' };
            assert!(!opens(&auth(1), &changed) && !opens(&auth(1), &token[..at]), "{at}");
        }
    }
}
