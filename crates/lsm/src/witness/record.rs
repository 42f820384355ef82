//! What a register holds, and the rules by which it changes.
//!
//! ```text
//! sw1 <flags> <term> <owner> [<publishing term> [<publisher>] <heartbeat> [<successor>]] <MAC>
//! ```
//!
//! The flags are 1 if the publisher is there, and otherwise 0.

use authcrypto::MacKey;
use hex::FromHex;

use crate::config::Witnesses;
use crate::freshness::Published;

/// One opener's right to the register: the number and the id of the epoch that it begins.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Ballot {
    pub(super) term: u64,
    pub(super) owner: [u8; 16],
}

#[derive(Clone, PartialEq, Eq)]
pub(super) struct Record {
    pub(super) ballot: Ballot,
    pub(super) published: Option<Published>,
}

/// What is asked of every witness.
#[derive(Clone)]
pub(super) enum Request {
    Read,
    /// Takes the register over, and leaves the heartbeat as it is.
    Claim(Ballot),
    /// Like `Claim`, and also creates the register where there is none. No other request does,
    /// because a witness that has lost its register has forgotten its promises too, and must never
    /// count again.
    Enroll(Ballot),
    Publish(Ballot, Published),
}

impl Request {
    /// The record that should take the place of `held`, if any should.
    pub(super) fn replacement(&self, held: Option<&Record>) -> Option<Record> {
        match (self, held) {
            (&Self::Enroll(ballot), None) => Some(Record { ballot, published: None }),
            (&(Self::Claim(ballot) | Self::Enroll(ballot)), Some(held)) => (held.ballot.term
                < ballot.term)
                .then(|| Record { ballot, published: held.published.clone() }),
            // Another opener's claim to the same term is overwritten. It cannot have won a quorum,
            // since the publisher has.
            (Self::Publish(ballot, published), Some(held)) => (held.ballot.term <= ballot.term
                && !self.is_granted_by(held))
            .then(|| Record { ballot: *ballot, published: Some(published.clone()) }),
            (Self::Read, _) | (_, None) => None,
        }
    }

    pub(super) fn is_granted_by(&self, held: &Record) -> bool {
        match self {
            Self::Read => true,
            Self::Claim(ballot) | Self::Enroll(ballot) => held.ballot == *ballot,
            Self::Publish(ballot, published) => {
                held.ballot == *ballot
                    && held.published.as_ref().is_some_and(|held| held.rank() >= published.rank())
            }
        }
    }
}

/// Signs and checks the records of one register at one witness.
pub(super) struct Codec {
    key: MacKey,
}

impl Codec {
    /// Derives the key for witness `number`. It depends on that number, so that a witness to which
    /// the host routes every connection counts only once. It also depends on the numbers of
    /// witnesses and liars, so that a key file with a line cut out verifies nothing.
    pub(super) fn new(set: &Witnesses, number: usize) -> Self {
        let shape = [set.addresses().len() as u8, set.liars() as u8, number as u8];
        Self { key: MacKey::new(&set.secret.derive("register MAC", &shape)) }
    }

    pub(super) fn encode(&self, Record { ballot, published }: &Record) -> Vec<u8> {
        let flags = u8::from(published.as_ref().is_some_and(|it| it.publisher.is_some()));
        let mut text = format!("sw1 {flags} {} {}", ballot.term, hex::encode(ballot.owner));
        if let Some(Published { term, publisher, heartbeat, successor }) = published {
            text += &format!(" {term}");
            text.extend(publisher.map(|id| format!(" {}", hex::encode(id))));
            text += &format!(" {heartbeat}");
            text.extend(successor.map(|id| format!(" {}", hex::encode(id))));
        }
        format!("{text} {}", hex::encode(self.key.sign(&[text.as_bytes()]))).into_bytes()
    }

    /// Authenticates and parses a record. The error says what is wrong with the witness.
    pub(super) fn decode(&self, bytes: &[u8]) -> Result<Record, &'static str> {
        let authentic = |(text, mac): &(&str, &str)| {
            let mac = authcrypto::Mac::from_hex(mac);
            mac.is_ok_and(|mac| self.key.verify(&[text.as_bytes()], &mac).is_ok())
        };
        let parts = str::from_utf8(bytes).ok().and_then(|text| text.rsplit_once(' '));
        let (text, _) = parts
            .filter(authentic)
            .ok_or("holds a record that was not written to it with this key file")?;
        parse(&text.split(' ').collect::<Vec<_>>()).ok_or("holds a record in a newer format")
    }
}

fn parse(fields: &[&str]) -> Option<Record> {
    let ["sw1", flags, term, owner, rest @ ..] = fields else { return None };
    let ballot = Ballot { term: term.parse().ok()?, owner: FromHex::from_hex(owner).ok()? };
    let (term, publisher, rest) = match (*flags, rest) {
        ("0", []) => return Some(Record { ballot, published: None }),
        ("0", [term, rest @ ..]) => (term, None, rest),
        ("1", [term, id, rest @ ..]) => (term, Some(FromHex::from_hex(id).ok()?), rest),
        _ => return None,
    };
    let (heartbeat, successor) = match rest {
        [heartbeat] => (heartbeat, None),
        [heartbeat, id] => (heartbeat, Some(FromHex::from_hex(id).ok()?)),
        _ => return None,
    };
    let term = term.parse().ok()?;
    let heartbeat = heartbeat.parse().ok()?;
    Some(Record { ballot, published: Some(Published { term, publisher, heartbeat, successor }) })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_changed_byte_and_any_other_set_or_witness_is_refused() {
        let address = |url: &str| url.parse().unwrap();
        let set = Witnesses::new(vec![address("test:a"), address("test:b")], 0).unwrap();
        let record = Record { ballot: Ballot { term: 7, owner: [9; 16] }, published: None };
        let codec = Codec::new(&set, 0);
        let bytes = Codec::new(&set, 0).encode(&record);
        assert!(Codec::new(&set, 1).decode(&bytes).is_err());
        assert!(codec.decode(&bytes) == Ok(record));
        for at in 0..bytes.len() {
            let mut changed = bytes.clone();
            *changed.get_mut(at).unwrap() ^= 1;
            assert!(codec.decode(&changed).is_err() && codec.decode(bytes.split_at(at).0).is_err());
        }
        let fewer = Witnesses::with_secret(set.secret.clone(), vec![address("test:a")], 0).unwrap();
        let other = Witnesses::new(set.addresses().to_vec(), 0).unwrap();
        assert!([fewer, other].iter().all(|set| Codec::new(set, 0).decode(&bytes).is_err()));
    }
}
