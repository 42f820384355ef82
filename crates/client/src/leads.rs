//! Which of a client's endpoints leads which keys.
//!
//! This only saves a hop, since any member answers any call. So it is learned in the background, while
//! calls are being made, and only from the endpoints that the client was given.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use sealstone_proto::v1::cluster_client::ClusterClient;
use sealstone_proto::v1::{ListLeadsRequest, Place, list_leads_response::Lead};
use tokio::time::{Instant, timeout};
use tonic::Code;
use tonic::transport::Channel;

/// How often an endpoint is asked. The first time is as long after the start, so that a client which
/// makes only a few calls opens no further connection.
const INTERVAL: Duration = Duration::from_secs(1);
/// How often a server is asked that is no member, or whose release does not know the call.
const SINGLE_SERVERS_INTERVAL: Duration = Duration::from_secs(600);
/// An answer is waited for this long, and then counts for as long.
const LIFE: Duration = Duration::from_secs(10);

/// What one endpoint has said.
pub(crate) struct Leads {
    rpc: ClusterClient<Channel>,
    known: Arc<Mutex<Known>>,
}

struct Known {
    leads: Vec<Lead>,
    learned_at: Instant,
    ask_at: Instant,
}

impl Leads {
    pub fn new(channel: Channel) -> Self {
        let now = Instant::now();
        let known = Known { leads: Vec::new(), learned_at: now, ask_at: now + INTERVAL };
        Self { rpc: ClusterClient::new(channel), known: Arc::new(known.into()) }
    }

    /// The generation and the term in which the endpoint leads this key, if it does.
    pub fn claim_on(&self, keyspace: &str, key: &[u8]) -> Option<(u64, u64)> {
        let (mut known, now) = (self.known.lock(), Instant::now());
        if now >= known.ask_at {
            known.ask_at = now + LIFE;
            tokio::spawn(ask(self.rpc.clone(), self.known.clone()));
        }
        let keyspace = if keyspace.is_empty() { "default" } else { keyspace };
        let is_reached = |bound: &Place| (&*bound.keyspace, &*bound.key) <= (keyspace, key);
        let has_key = |it: &&Lead| {
            it.start.as_ref().is_some_and(is_reached) && !it.end.as_ref().is_some_and(is_reached)
        };
        let lead = known.leads.iter().find(has_key).filter(|_| now < known.learned_at + LIFE)?;
        Some((lead.generation, lead.term))
    }

    /// Sends no more calls here until the endpoint has answered again.
    pub fn forget(&self) {
        self.known.lock().leads.clear();
    }
}

async fn ask(mut rpc: ClusterClient<Channel>, known: Arc<Mutex<Known>>) {
    let (leads, pause) = match timeout(LIFE, rpc.list_leads(ListLeadsRequest {})).await {
        Ok(Ok(reply)) => (reply.into_inner().leads, INTERVAL),
        Ok(Err(refusal))
            if matches!(refusal.code(), Code::Unimplemented | Code::InvalidArgument) =>
        {
            (Vec::new(), SINGLE_SERVERS_INTERVAL)
        }
        _ => (Vec::new(), INTERVAL),
    };
    let now = Instant::now();
    *known.lock() = Known { leads, learned_at: now, ask_at: now + pause };
}
