//! Running a transaction until it has committed exactly once.

use std::time::Duration;

use crate::backoff::Backoff;
use crate::outcomes::random_request_id;
use crate::{Client, Error, Reason, Result, Transaction, TransactionOptions};

const RETRY_FOR: Duration = Duration::from_secs(30);
/// After this many conflicts a transaction locks all that it reads, so that it cannot starve.
const LOCK_AFTER: u32 = 8;

impl Client {
    /// Runs `work` in an optimistic transaction, and commits it once. After a conflict, or if the
    /// server is busy or restarts, `work` runs again, so it should have no other effects.
    ///
    /// # Errors
    ///
    /// Returns the error of `work`, or of the commit, unless that is one to retry after. It retries
    /// after `Conflict`, `Busy`, `Closed`, `NoQuorum` and a lost connection, and returns the last
    /// of those after 30 seconds. Only an error with [`Reason::OutcomeUnknown`] leaves open whether
    /// the transaction has committed.
    ///
    /// # Examples
    ///
    /// ```
    /// # mod loopback { include!(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/support/loopback.rs")); }
    /// # loopback::with_client(async |client| {
    /// client.transact(|tx| async move {
    ///     let visits = tx.get("visits").await?.unwrap_or_default();
    ///     tx.put("visits", [&visits[..], b"|"].concat()).await
    /// }).await?;
    /// assert_eq!(client.get("visits").await?, Some(b"|".to_vec()));
    /// # Ok(()) });
    /// ```
    pub async fn transact<T, F>(&self, work: impl FnMut(Transaction) -> F) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        self.transact_with(TransactionOptions::default(), work).await
    }

    /// Like [`transact`](Self::transact), with options, and with an error type of the caller's.
    ///
    /// # Errors
    ///
    /// Fails as [`transact`](Self::transact) does, and retries for as long as
    /// [`TransactionOptions::retry_for`] says.
    pub async fn transact_with<T, E: From<Error>, F>(
        &self,
        asked: TransactionOptions,
        mut work: impl FnMut(Transaction) -> F,
    ) -> std::result::Result<T, E>
    where
        F: Future<Output = std::result::Result<T, E>>,
    {
        let mut options = asked;
        let mut backoff = Backoff::new(options.retry_for.unwrap_or(RETRY_FOR));
        let mut conflicts = 0;
        loop {
            let failure = match self.within(&backoff).begin(options).await {
                Ok(tx) => match (work(tx.clone()).await, tx.failure().await) {
                    (_, Some(failure))
                        if is_transient(&failure) || was_denied_a_lock(options, &failure) =>
                    {
                        failure
                    }
                    (Err(error), _) => {
                        tx.rollback().await;
                        return Err(error);
                    }
                    (Ok(output), _) => match self.commit(tx, &mut backoff).await {
                        Ok(()) => return Ok(output),
                        Err(failure) => failure,
                    },
                },
                Err(failure) => failure,
            };
            if was_denied_a_lock(options, &failure) {
                options = asked;
                conflicts += 1;
                continue;
            }
            if !is_transient(&failure) || !backoff.pause().await {
                return Err(failure.into());
            }
            conflicts += u32::from(failure.reason() == Some(Reason::Conflict));
            if conflicts == LOCK_AFTER {
                options = options.pessimistic(true);
                options.exclusive_reads = true;
            }
        }
    }

    /// A clone that fails over for no longer than the transaction has left.
    fn within(&self, backoff: &Backoff) -> Self {
        let mut client = self.clone();
        client.fail_over_for = self.fail_over_for.min(backoff.time_left());
        client
    }

    /// Commits under a random request id. If the reply is lost, it asks the store whether that id
    /// was applied.
    async fn commit(&self, tx: Transaction, backoff: &mut Backoff) -> Result<()> {
        let id = random_request_id()?;
        let failure = match tx.commit_once(id).await {
            Ok(_) => return Ok(()),
            Err(refusal) if is_refusal(&refusal) => return Err(refusal),
            Err(failure) => failure,
        };
        loop {
            match self.within(backoff).resolve_request(id).await {
                Ok(true) => return Ok(()),
                Ok(false) => {
                    return Err(Error::store(Reason::Conflict, format!("not applied: {failure}")));
                }
                Err(error)
                    if (is_transient(&error) || !is_refusal(&error)) && backoff.pause().await => {}
                Err(error) => {
                    let message = format!("the transaction may or may not have committed: {error}");
                    return Err(Error::store(Reason::OutcomeUnknown, message));
                }
            }
        }
    }
}

/// Whether `error` came of locking the reads after many conflicts. A lock takes the right to write,
/// which the client may lack on keys that it only reads.
fn was_denied_a_lock(options: TransactionOptions, error: &Error) -> bool {
    options.exclusive_reads && error.reason() == Some(Reason::PermissionDenied)
}

fn is_transient(error: &Error) -> bool {
    use Reason::{Busy, Closed, Conflict, NoQuorum};
    matches!(error.reason(), None | Some(Conflict | Busy | Closed | NoQuorum))
}

/// Whether a write that failed with `error` is known not to have been applied. `Closed` and
/// `Tampered` do not show that: a store may close or find tampering just after a commit, and then
/// has no heartbeat to acknowledge it with.
fn is_refusal(error: &Error) -> bool {
    use Reason::{Closed, OutcomeUnknown, Tampered, Unspecified};
    !matches!(error.reason(), None | Some(OutcomeUnknown | Closed | Tampered | Unspecified))
}
