//! A store's epochs, and where each ended.

use super::jump::resume_after;
use super::{Epoch, Heartbeat, Published};
use crate::codec::{Decoder, Encode};
use crate::key::Sequence;
use crate::{Error, ErrorKind, Result};

/// How many past epochs with commits a store remembers.
const MAX_EPOCHS: usize = 4096;

#[derive(Clone, Default)]
pub(crate) struct Lineage {
    pub(crate) current: Epoch,
    /// The earlier epochs, oldest first, each with its last sequence number. An epoch without
    /// commits is kept only if it had published what the witnesses held when the current one began.
    past: Vec<(Epoch, Sequence)>,
    /// The number of the newest epoch that has been forgotten.
    horizon: u64,
    /// The last accepted loss: the epoch and the sequence number of the lost heartbeat, and the
    /// sequence number to which the store jumped.
    loss: Option<(Epoch, Sequence, Sequence)>,
}

impl Lineage {
    /// Ends the current epoch at `last`, and begins `next`. Epochs without commits are forgotten,
    /// except those that wrote what is `published`, because the witnesses hold that until `next`
    /// publishes.
    pub(crate) fn begin(&mut self, next: Epoch, last: Sequence, published: &[Published]) {
        self.past.push((self.current, last));
        self.current = next;
        let mut end_before = 0;
        let mut with_commits = 0;
        self.past.retain(|&(epoch, end)| {
            let has_commits = end > std::mem::replace(&mut end_before, end);
            with_commits += usize::from(has_commits);
            has_commits || published.iter().any(|it| it.is_by(epoch))
        });
        if with_commits > MAX_EPOCHS {
            self.horizon = self.past.remove(0).0.number;
        }
    }

    /// Records that the owner has given up `lost`, a point that is not in the store's past. Returns
    /// the sequence number to go on from.
    pub(crate) fn accept_loss(
        &mut self,
        lost: Option<&Heartbeat>,
        last: Sequence,
    ) -> Result<Sequence> {
        let (epoch, sequence) = lost.map(|lost| (lost.epoch, lost.sequence())).unwrap_or_default();
        let resumed = resume_after(last.max(sequence))?;
        self.loss = Some((epoch, sequence, resumed));
        Ok(resumed)
    }

    /// The sequence number from which the store went on after its last accepted loss, or 0.
    pub(crate) fn restored_at(&self) -> Sequence {
        self.loss.map_or(0, |(.., resumed)| resumed)
    }

    pub(crate) fn has_accepted_loss_of(&self, heartbeat: &Heartbeat) -> bool {
        let point = (heartbeat.epoch, heartbeat.sequence());
        self.loss.is_some_and(|(epoch, sequence, _)| (epoch, sequence) == point)
    }

    /// The epoch that made the store's last commit, which is `last`.
    pub(super) fn epoch_of_last(&self, last: Sequence) -> Epoch {
        let (epoch, end) = self.newest_past();
        if last > end { self.current } else { epoch }
    }

    /// The newest earlier epoch that had commits.
    fn newest_past(&self) -> (Epoch, Sequence) {
        let last = self.past.last().map_or(0, |(_, end)| *end);
        let ended_there = self.past.iter().rev().take_while(|(_, end)| *end == last && last > 0);
        ended_there.last().copied().unwrap_or_default()
    }

    pub(super) fn has_publisher_of(&self, published: &Published) -> bool {
        published.is_by(self.current) || self.past.iter().any(|(epoch, _)| published.is_by(*epoch))
    }

    /// Checks that `epoch` is one of this store's, and ran at least to `sequence`.
    pub(super) fn check(&self, epoch: Epoch, sequence: Sequence, last: Sequence) -> Result<()> {
        let mut epochs = [(self.current, last)].into_iter().chain(self.past.iter().rev().copied());
        let end = epochs.find(|(known, _)| *known == epoch).map(|(_, end)| end);
        let newest = self.epoch_of_last(last);
        if sequence <= end.unwrap_or(0) {
            Ok(())
        } else if end.is_none() && epoch.number <= self.horizon {
            let message = "the heartbeat is too old for the store to check; use a newer one";
            Err(Error::new(ErrorKind::HeartbeatTooOld, message))
        } else if self.loss.is_some_and(|(.., resumed)| sequence < resumed) {
            let message = format!(
                "restored: the store's owner has accepted the loss of sequence {sequence}, which \
                 the heartbeat is for"
            );
            Err(Error::new(ErrorKind::Restored, message))
        } else if newest == epoch || (newest.number < epoch.number && last < sequence) {
            let message = format!(
                "rolled back: the store ends at sequence {last}, but the heartbeat is for {sequence}"
            );
            Err(Error::new(ErrorKind::RolledBack, message))
        } else {
            let message = format!(
                "forked: sequence {sequence} of the heartbeat is not in this store's history; an \
                 older copy was put back and written to"
            );
            Err(Error::new(ErrorKind::Forked, message))
        }
    }

    pub(crate) fn encode(&self, out: &mut Vec<u8>) {
        self.current.encode(out);
        out.put_varint(self.horizon);
        out.put_len(self.past.len());
        for (epoch, end) in &self.past {
            epoch.encode(out);
            out.put_varint(*end);
        }
        out.push(self.loss.is_some().into());
        if let Some((epoch, sequence, resumed)) = self.loss {
            epoch.encode(out);
            out.put_varint(sequence);
            out.put_varint(resumed);
        }
    }

    pub(crate) fn decode(input: &mut Decoder<'_>) -> Option<Self> {
        let current = Epoch::decode(input)?;
        let horizon = input.varint()?;
        let past = (0..input.count()?).map(|_| Some((Epoch::decode(input)?, input.varint()?)));
        let past = past.collect::<Option<_>>()?;
        let loss = match input.byte()? {
            0 => None,
            1 => Some((Epoch::decode(input)?, input.varint()?, input.varint()?)),
            _ => return None,
        };
        Some(Self { current, horizon, past, loss })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_epochs_with_commits_use_up_the_memory() {
        let mut lineage = Lineage::default();
        lineage.begin(Epoch::new(1).unwrap(), 0, &[]);
        let first = lineage.current;
        (2..6000).for_each(|number| lineage.begin(Epoch::new(number).unwrap(), 1, &[]));
        assert!(lineage.check(first, 1, 1).is_ok());
        (6000..11_000).for_each(|number| lineage.begin(Epoch::new(number).unwrap(), number, &[]));
        assert_eq!(lineage.past.len(), MAX_EPOCHS);
        assert_eq!(lineage.check(first, 1, 11_000).unwrap_err().kind(), ErrorKind::HeartbeatTooOld);
    }
}
