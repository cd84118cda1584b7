//! Asks each driver how it is, at the agent's start and from then on.

use std::{collections::BTreeMap, convert::Infallible, time::Duration};

use drayman_events::DriverHealth;
use futures_util::future::join_all;
use tokio::time::{sleep, timeout};

use crate::{
    core::DriverState,
    driver::{Driver, Drivers, Fingerprint},
    runner::SharedCore,
};

/// A driver that takes longer joins later, so that it holds up neither adoption nor the evictor.
const START_PATIENCE: Duration = Duration::from_secs(2);
const PATIENCE: Duration = Duration::from_secs(30);
const INTERVAL: Duration = Duration::from_secs(3);

pub async fn first_look(drivers: &Drivers) -> BTreeMap<String, DriverState> {
    let looks =
        drivers.all().into_iter().map(async |(name, driver)| (name.to_owned(), look(driver, START_PATIENCE).await));
    join_all(looks).await.into_iter().collect()
}

pub async fn keep_looking(drivers: Drivers, core: SharedCore) -> Infallible {
    let watches = drivers.all().into_iter().map(async |(name, driver)| {
        loop {
            sleep(INTERVAL).await;
            let state = look(driver, PATIENCE).await;
            core.tell(|core, now| core.fingerprinted(name, state, now));
        }
    });
    join_all(watches).await;
    std::future::pending().await
}

async fn look(driver: &dyn Driver, patience: Duration) -> DriverState {
    match timeout(patience, driver.fingerprint()).await {
        Ok(Fingerprint { health, attributes }) => DriverState { health, attributes },
        Err(_) => DriverState {
            health: DriverHealth { detected: true, healthy: false, description: "it does not answer".to_owned() },
            attributes: BTreeMap::new(),
        },
    }
}
