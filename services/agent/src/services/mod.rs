//! Offers the services of running tasks, and checks them.
//!
//! `plan` fills a service in, `probe` asks one check's question, and `scorecard` says what the answers amount to.

mod grpc;
mod plan;
mod probe;
mod scorecard;
#[cfg(test)]
mod tests;

use std::{collections::BTreeMap, convert::Infallible, net::IpAddr, sync::Arc, time::Duration};

use drayman_events::Span;
use futures_util::{StreamExt, stream::FuturesUnordered};
use tokio::{
    sync::watch,
    task::{AbortHandle, JoinSet},
    time::{Instant, sleep, sleep_until, timeout},
};
use tracing::{info, warn};

use self::plan::Question;
pub use self::{
    plan::Plan,
    scorecard::{Outcome, Scorecard},
};
use crate::{
    core::{Opening, Tenure},
    driver::Drivers,
    layout::DataDir,
    runner::SharedCore,
};

/// A change of the node alone does not wake the core's readers.
const REVIEW_INTERVAL: Duration = Duration::from_secs(5);
const ENGINE_RETRY_DELAY: Duration = Duration::from_secs(1);

pub(crate) struct Checker {
    pub core: SharedCore,
    pub drivers: Drivers,
    pub data: DataDir,
}

impl Checker {
    pub async fn keep_checking(self) -> Infallible {
        let (checker, mut workers) = (Arc::new(self), JoinSet::new());
        let mut changes = checker.core.core.subscribe();
        let mut attended = BTreeMap::<Tenure, (watch::Sender<Opening>, AbortHandle)>::new();
        loop {
            let openings = changes.borrow_and_update().openings();
            attended.extract_if(.., |tenure, _| !openings.contains_key(tenure)).for_each(|(_, (_, it))| it.abort());
            while workers.try_join_next().is_some() {}
            for (tenure, opening) in openings {
                match attended.get(&tenure) {
                    Some((known, _)) if known.borrow().is(&opening) => {}
                    Some((known, _)) => _ = known.send_replace(opening),
                    None => {
                        let (sender, receiver) = watch::channel(opening);
                        let worker = workers.spawn(checker.clone().attend(tenure.clone(), receiver));
                        attended.insert(tenure, (sender, worker));
                    }
                }
            }
            _ = timeout(REVIEW_INTERVAL, changes.changed()).await;
        }
    }

    /// The checks go on undisturbed through any change that leaves their plan as it is.
    async fn attend(self: Arc<Self>, tenure: Tenure, mut opening: watch::Receiver<Opening>) {
        let began = Instant::now();
        let mut present = self.plan(&tenure, &mut opening).await;
        while let Some(plan) = present {
            let next = async {
                loop {
                    opening.changed().await.ok()?;
                    let next = self.plan(&tenure, &mut opening).await;
                    if next.as_ref() != Some(&plan) {
                        return next;
                    }
                }
            };
            present = tokio::select! {
                next = next => next,
                never = self.carry_out(&tenure, &plan, began) => match never {},
            };
        }
    }

    async fn plan(&self, tenure: &Tenure, opening: &mut watch::Receiver<Opening>) -> Option<Plan> {
        let opening = opening.borrow_and_update().clone();
        let declared = opening.assignment.group.declared_services().find(|declared| declared.key == tenure.key)?;
        let container = match plan::container_asked_for(&declared) {
            Some(task) => self.address(tenure, task).await,
            None => None,
        };
        Some(Plan::new(tenure.alloc, &opening, &declared, container, &self.data.alloc(tenure.alloc)))
    }

    async fn address(&self, tenure: &Tenure, task: &drayman_events::job::Task) -> Option<IpAddr> {
        let (driver, run) = (self.drivers.of(task), tenure.runs.iter().find(|run| run.task == task.name)?);
        let mut has_warned = false;
        loop {
            match driver.address(run, plan::advertises_ipv6(task)).await {
                Ok(address) => return address,
                Err(error) if !has_warned => warn!(%run, error, "its service waits for its container's address"),
                Err(_) => {}
            }
            has_warned = true;
            sleep(ENGINE_RETRY_DELAY).await;
        }
    }

    async fn carry_out(&self, tenure: &Tenure, plan: &Plan, began: Instant) -> Infallible {
        let (alloc, service) = (tenure.alloc.short(), plan.instance.name.as_str());
        if let Some(problem) = &plan.instance.problem {
            warn!(%alloc, service, problem, "service cannot be offered");
        }
        let mut card = Scorecard::new(plan, self.core.read().offered(tenure));
        self.core.tell(|core, _| core.offer(tenure, card.instance.clone()));
        let ask = |place, at| self.ask(tenure, plan, place, at);
        let mut asked: FuturesUnordered<_> = (0..plan.checks.len()).map(|place| ask(place, Instant::now())).collect();
        while let Some((place, outcome)) = asked.next().await {
            let sequel = card.note(place, outcome, began.elapsed().into());
            let result = &card.instance.checks[place];
            if sequel.has_changed {
                let status = drayman_events::catalogue::status_name(result.status);
                info!(%alloc, service, check = result.name, output = result.output, "check is {status}");
                self.core.tell(|core, _| core.offer(tenure, card.instance.clone()));
            }
            if sequel.restarts {
                self.core.tell(|core, now| core.restart_for_check(tenure, result.name.clone(), now));
            }
            // An interval may be any length, and an instant may not.
            asked.push(ask(place, Instant::now() + Duration::from(sequel.wait.min(Span::from_secs(u32::MAX.into())))));
        }
        std::future::pending().await
    }

    async fn ask(&self, tenure: &Tenure, plan: &Plan, place: usize, at: Instant) -> (usize, Outcome) {
        sleep_until(at).await;
        let (check, question) = &plan.checks[place];
        let patience = Duration::from(check.timeout);
        let outcome = match question {
            Question::Tcp(place) => probe::within(patience, probe::tcp(place)).await,
            Question::Http(place, http) => probe::within(patience, probe::http(place, http, plan.provider)).await,
            Question::Grpc(place, call) => probe::within(patience, grpc::check(place, call)).await,
            Question::Script(task, program) => {
                let run = self.core.read().running(tenure.alloc, &task.name);
                match run {
                    Some(run) => probe::script(self.drivers.run_inside(task, &run, program.clone(), patience).await),
                    None => Outcome::critical(format_args!("the task {:?} is not running", task.name.as_str())),
                }
            }
        };
        (place, outcome)
    }
}
