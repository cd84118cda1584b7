//! Shares what the gateway has only so much of among its clients.

use std::{
    collections::HashMap,
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use axum::http::StatusCode;
use tokio::{sync::Notify, time::Instant};

use super::Failure;

pub const MIB: usize = 1 << 20;

/// An IPv4 address, or an IPv6 network of 64 bits, all of which one host may have.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Client(IpAddr);

tokio::task_local! {
    static CLIENT: Client;
}

impl Client {
    pub fn at(address: IpAddr) -> Self {
        Self(match address.to_canonical() {
            IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits() >> 64 << 64).into(),
            address => address,
        })
    }

    /// Whose request is being handled. Work outside any request counts as one further client's.
    pub fn current() -> Self {
        CLIENT.try_with(|client| *client).unwrap_or(Self(Ipv4Addr::UNSPECIFIED.into()))
    }

    pub fn scope<F: Future>(self, work: F) -> impl Future<Output = F::Output> {
        CLIENT.scope(self, work)
    }
}

/// No client may hold over `each`. The last quarter of `most` is kept for clients that hold up to a sixteenth of
/// `each`, so that a few greedy ones cannot shut the others out together.
#[derive(Debug, Clone)]
pub struct Quota {
    kind: &'static str,
    /// How many of what is counted make one of `kind`.
    unit: usize,
    most: usize,
    each: usize,
    ledger: Arc<Ledger>,
}

#[derive(Debug, Default)]
struct Ledger {
    held: Mutex<Held>,
    returned: Notify,
}

#[derive(Debug, Default)]
struct Held {
    in_all: usize,
    by: HashMap<Client, usize>,
}

/// Goes back when it is dropped.
#[derive(Debug)]
pub struct Share {
    ledger: Arc<Ledger>,
    client: Client,
    amount: usize,
}

impl Quota {
    pub fn new(kind: &'static str, most: usize, each: usize) -> Self {
        Self { kind, unit: 1, most, each, ledger: Arc::default() }
    }

    /// Its limits are in MiB, and it is taken in bytes.
    pub fn of_memory(kind: &'static str, most: usize, each: usize) -> Self {
        Self { unit: MIB, ..Self::new(kind, most * MIB, each * MIB) }
    }

    pub const fn kind(&self) -> &'static str {
        self.kind
    }

    /// More than a client may hold counts as just that, so it is possible, but only alone.
    pub fn take(&self, client: Client, amount: usize) -> Result<Share, Failure> {
        self.try_take(client, amount.min(self.each)).map_err(|limit| self.refusal(&limit))
    }

    pub async fn take_within(&self, client: Client, patience: Duration) -> Result<Share, Failure> {
        let deadline = Instant::now() + patience;
        loop {
            let returned = self.ledger.returned.notified();
            let limit = match self.try_take(client, 1) {
                Ok(share) => return Ok(share),
                Err(limit) => limit,
            };
            tokio::time::timeout_at(deadline, returned).await.map_err(|_| self.refusal(&limit))?;
        }
    }

    /// Makes a share `amount` in all, if it is less.
    pub fn grow(&self, share: &mut Share, amount: usize) -> Result<(), Failure> {
        if let Some(more) = amount.min(self.each).checked_sub(share.amount).filter(|more| *more > 0) {
            share.amount += std::mem::take(&mut self.take(share.client, more)?.amount);
        }
        Ok(())
    }

    fn try_take(&self, client: Client, amount: usize) -> Result<Share, String> {
        let mut held = self.ledger.held();
        let (own, in_all) = (held.by.get(&client).unwrap_or(&0) + amount, held.in_all + amount);
        let (kind, most, each) = (self.kind, self.most / self.unit, self.each / self.unit);
        if own > self.each {
            return Err(format!("this client's address is at its limit of {each} {kind}"));
        } else if in_all > self.most {
            return Err(format!("the gateway is at its limit of {most} {kind}"));
        } else if in_all > self.most - self.most / 4 && own > self.each.div_ceil(16) {
            return Err(format!(
                "the gateway is near its limit of {most} {kind}, and keeps the rest for other clients"
            ));
        }
        held.in_all = in_all;
        held.by.insert(client, own);
        Ok(Share { ledger: Arc::clone(&self.ledger), client, amount })
    }

    fn refusal(&self, limit: &str) -> Failure {
        count_limited(self.kind);
        Failure::new(StatusCode::TOO_MANY_REQUESTS, format!("{limit}; try again later"))
    }
}

pub fn count_limited(limit: &'static str) {
    metrics::counter!("drayman_gateway_limited_total", "limit" => limit).increment(1);
}

impl Ledger {
    fn held(&self) -> MutexGuard<'_, Held> {
        self.held.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        let mut held = self.ledger.held();
        held.in_all -= self.amount;
        if let Some(left) = held.by.remove(&self.client).map(|own| own - self.amount).filter(|left| *left > 0) {
            held.by.insert(self.client, left);
        }
        drop(held);
        self.ledger.returned.notify_waiters();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn client(address: &str) -> Client {
        Client::at(address.parse().unwrap())
    }

    #[tokio::test]
    async fn one_too_many_gets_the_next_turn_or_is_refused_when_its_patience_ends() {
        let (quota, from) = (Quota::new("replays", 4, 3), client("127.0.0.1"));
        let mut held: Vec<_> = (0..3).map(|_| quota.take(from, 1).unwrap()).collect();
        assert_eq!(quota.take_within(from, Duration::from_millis(1)).await.unwrap_err().status, 429);
        let (turn, ()) = tokio::join!(quota.take_within(from, Duration::from_secs(60)), async { drop(held.pop()) });
        assert!(turn.is_ok());
    }

    #[test]
    fn greedy_clients_leave_room_for_modest_ones() {
        let quota = Quota::new("things", 64, 32);
        let take = |address, amount| quota.take(client(address), amount).map_err(|failure| failure.message);
        let first = take("127.0.0.1", 1000).unwrap();
        assert!(take("::ffff:127.0.0.1", 1).unwrap_err().contains("address is at its limit of 32 things"));
        let mut second = take("fd00::1", 1).unwrap();
        quota.grow(&mut second, 16).unwrap();
        assert!(take("fd00::2", 1).unwrap_err().contains("keeps the rest for other clients"));
        let modest: Vec<_> = (2..10).map(|host| quota.take(client(&format!("127.0.0.{host}")), 2).unwrap()).collect();
        assert!(take("127.0.0.10", 1).unwrap_err().contains("gateway is at its limit of 64 things"));
        drop((first, second, modest));
        let held = quota.ledger.held();
        assert_eq!((held.in_all, held.by.len()), (0, 0));
    }
}
