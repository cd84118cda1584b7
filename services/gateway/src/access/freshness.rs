//! How lately this gateway is known to have read the log to its end.
//!
//! Being connected proves nothing: a gateway that was paused, or whose reader has stalled, would go on honouring a token
//! that has been deleted. So it asks NATS where the log ends. Requests share each question, and none is asked while
//! there are no requests.

use std::{convert::Infallible, time::Duration};

use drayman_bus::Bus;
use tokio::{
    sync::{Notify, watch},
    time::{Instant, sleep, timeout},
};

use crate::{http::Failure, projection::Projection};

/// For how long an answer is good. With `PATIENCE`, it outlasts a failover of NATS.
const TRUST: Duration = Duration::from_secs(10);
/// An older answer is renewed in the background, so that steady requests never wait for one.
const RENEWAL: Duration = Duration::from_secs(2);
const PATIENCE: Duration = Duration::from_secs(5);
const QUESTION_PATIENCE: Duration = Duration::from_secs(3);
const RETRY_DELAY: Duration = Duration::from_millis(100);

#[derive(Debug, Default)]
pub(super) struct Freshness {
    /// The projection shows all that was recorded before this.
    confirmed: watch::Sender<Option<Instant>>,
    wanted: Notify,
}

impl Freshness {
    pub async fn keep(&self, bus: &Bus, projection: &Projection) -> Infallible {
        loop {
            self.wanted.notified().await;
            let began = Instant::now();
            let question = async {
                projection.reach(drayman_bus::last_index(bus).await.ok()?).await;
                Some(())
            };
            if timeout(QUESTION_PATIENCE, question).await.is_ok_and(|reached| reached.is_some()) {
                self.confirmed.send_replace(Some(began));
                continue;
            }
            sleep(RETRY_DELAY).await;
            if !self.confirmed.is_closed() {
                self.wanted.notify_one();
            }
        }
    }

    pub async fn recent(&self) -> Result<(), Failure> {
        let age = self.confirmed.borrow().map(|at| at.elapsed());
        match age {
            Some(age) if age < RENEWAL => {}
            Some(age) if age < TRUST => self.wanted.notify_one(),
            Some(_) | None => self.now().await?,
        }
        Ok(())
    }

    /// Returns once the projection shows all that was recorded before the call.
    pub async fn now(&self) -> Result<(), Failure> {
        let (asked, mut confirmed) = (Instant::now(), self.confirmed.subscribe());
        self.wanted.notify_one();
        let reached = timeout(PATIENCE, confirmed.wait_for(|at| *at >= Some(asked))).await;
        reached.map(drop).map_err(|_| {
            Failure::unavailable(
                "the gateway has not caught up with the log, so it cannot check tokens; if this lasts, check NATS",
            )
        })
    }
}
