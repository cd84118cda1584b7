//! Stories of a node that runs short, on virtual time.

mod cycles;
mod thresholds;
mod victims;

use std::{collections::BTreeSet, time::Duration};

use drayman_events::{
    AllocId, Cleaned, Cleanup, Eviction, PressureSignal, Relief,
    evictor::{Ask, Policy, Quantity, Reading, Report, Tenant},
};

use super::{Evictor, Holding, Lane, Layout, Measurement, Step, Survey};

const CAPACITY: u64 = 1000;
const THRESHOLD: u64 = 100;

/// Uses one resource, and has requested 50 of it.
#[derive(Debug, Clone)]
struct Task {
    id: u128,
    priority: u8,
    signal: PressureSignal,
    usage: u64,
    /// Of `usage`, what is in its containers' writable layers.
    in_layers: u64,
    measurable: bool,
    stuck: bool,
    ends_at: Option<Duration>,
}

/// What a clean-up would free.
#[derive(Debug)]
struct Litter(Cleanup, PressureSignal, u64);

/// A node and its agent.
struct Node {
    evictor: Evictor,
    now: Duration,
    layout: Layout,
    tasks: Vec<Task>,
    litter: Vec<Litter>,
    /// Used by other programs, each until that time.
    outside: Vec<(PressureSignal, u64, Duration)>,
    unreadable: bool,
    failing: Option<Cleanup>,
    /// How long a clean-up or a walk takes, and how long freed space takes to show.
    slowness: Duration,
    lag: Duration,
    under_way: Vec<(Duration, Step)>,
    reports: Vec<Report>,
    evictions: Vec<(u128, Eviction)>,
    walks: usize,
}

fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

fn hard(signals: &[PressureSignal]) -> Policy {
    let hard = signals.iter().map(|signal| (*signal, Quantity::Amount(THRESHOLD))).collect();
    Policy { hard, ..Policy::default() }
}

/// The soft threshold is 300, with 20 s of grace.
fn hard_and_soft(signal: PressureSignal) -> Policy {
    Policy { soft: [(signal, (Quantity::Amount(300), secs(20).into()))].into(), ..hard(&[signal]) }
}

impl Node {
    fn new(policy: Policy) -> Self {
        Self {
            evictor: Evictor::new(policy, &BTreeSet::new()),
            now: Duration::ZERO,
            layout: Layout::OneFilesystem,
            tasks: Vec::new(),
            litter: Vec::new(),
            outside: Vec::new(),
            unreadable: false,
            failing: None,
            slowness: Duration::from_millis(10),
            lag: Duration::ZERO,
            under_way: Vec::new(),
            reports: Vec::new(),
            evictions: Vec::new(),
            walks: 0,
        }
    }

    fn run_task(&mut self, id: u128, priority: u8, signal: PressureSignal, usage: u64) -> &mut Task {
        let task = Task { id, priority, signal, usage, in_layers: 0, measurable: true, stuck: false, ends_at: None };
        self.tasks.push(task);
        self.tasks.last_mut().unwrap()
    }

    fn use_outside(&mut self, signal: PressureSignal, amount: u64) {
        self.outside.retain(|(used, ..)| *used != signal);
        self.outside.push((signal, amount, Duration::MAX));
    }

    fn pass(&mut self, time: Duration) {
        let end = self.now + time;
        for _ in 0..1_000_000 {
            self.end_tasks();
            if let Some(done) = self.under_way.iter().position(|(at, _)| *at <= self.now) {
                let (_, step) = self.under_way.remove(done);
                self.finish(step);
            }
            match self.evictor.next(self.now) {
                Step::Measure => self.evictor.measured(self.measure(), self.now),
                Step::Tell(ask) => self.hear(ask),
                step @ (Step::CleanUp(_) | Step::SizeUp(Survey { directories: Some(_), .. })) => {
                    self.under_way.push((self.now + self.slowness, step));
                }
                step @ Step::SizeUp(_) => self.finish(step),
                Step::SleepUntil(_) if self.now == end => return,
                Step::SleepUntil(until) => {
                    self.now = self.under_way.iter().map(|(at, _)| *at).fold(until.min(end), Duration::min);
                }
            }
        }
        panic!("the evictor never sleeps");
    }

    fn end_tasks(&mut self) {
        for task in self.tasks.extract_if(.., |task| !task.stuck && task.ends_at.is_some_and(|at| at <= self.now)) {
            match Lane::of(task.signal) {
                Lane::Quick => self.outside.push((task.signal, task.usage, self.now + self.lag)),
                Lane::Disk => self.litter.push(Litter(Cleanup::AllocDirs, task.signal, task.usage)),
            }
        }
    }

    fn measure(&self) -> Measurement {
        let read = |signal| {
            let tasks = self.tasks.iter().map(|task| (task.signal, task.usage));
            let litter = self.litter.iter().map(|litter| (litter.1, litter.2));
            let outside = self.outside.iter().filter(|used| self.now < used.2).map(|used| (used.0, used.1));
            let used: u64 = tasks.chain(litter).chain(outside).filter(|used| used.0 == signal).map(|used| used.1).sum();
            let reading = Reading { available: CAPACITY - used, capacity: CAPACITY };
            (signal, if self.unreadable { Err("input/output error".to_owned()) } else { Ok(reading) })
        };
        Measurement { readings: PressureSignal::ALL.map(read).into(), layout: self.layout }
    }

    fn hear(&mut self, ask: Ask) {
        match ask {
            Ask::Report(report) => self.reports.push(report),
            Ask::Evict(alloc, eviction) => {
                let ends_at = self.now + if eviction.grounds.is_urgent() { Duration::from_millis(5) } else { secs(30) };
                self.tasks.iter_mut().find(|task| task.id == alloc.as_u128()).unwrap().ends_at = Some(ends_at);
                self.evictions.push((alloc.as_u128(), eviction));
            }
            Ask::Show(_) => {}
            Ask::CleanUp(_) | Ask::Tenants(_) => panic!("{ask:?} needs an answer"),
        }
    }

    fn finish(&mut self, step: Step) {
        match step {
            Step::CleanUp(cleanup) => {
                let mut cleaned = Cleaned::nothing(cleanup);
                if self.failing == Some(cleanup) {
                    cleaned.note(Err("busy".to_owned()));
                } else {
                    for Litter(_, signal, amount) in self.litter.extract_if(.., |litter| litter.0 == cleanup) {
                        self.outside.push((signal, amount, self.now + self.lag));
                        cleaned.note(Ok("litter".to_owned()));
                    }
                }
                self.evictor.cleaned(cleaned, self.now);
            }
            Step::SizeUp(survey) => {
                self.walks += usize::from(survey.directories.is_some());
                let holdings = self.tasks.iter().map(|task| task.holding(survey)).collect();
                self.evictor.sized_up(survey.lane, holdings, self.now);
            }
            _ => unreachable!(),
        }
    }

    fn victims(&self) -> Vec<u128> {
        self.evictions.iter().map(|(id, _)| *id).collect()
    }

    fn cycles(&self) -> impl Iterator<Item = (&Vec<Cleaned>, &Relief)> {
        self.reports.iter().filter_map(|report| match report {
            Report::Reclaimed { cleanups, after, .. } => Some((cleanups, after)),
            _ => None,
        })
    }

    fn reliefs(&self) -> Vec<Relief> {
        self.cycles().map(|(_, after)| after.clone()).collect()
    }

    /// Each start of pressure as `true`, and each end as `false`.
    fn transitions(&self) -> Vec<(PressureSignal, bool)> {
        let transition = |report: &Report| match report {
            Report::PressureStarted(breach) => Some((breach.signal, true)),
            Report::PressureEnded(signal) => Some((*signal, false)),
            Report::Reclaimed { .. } => None,
        };
        self.reports.iter().filter_map(transition).collect()
    }
}

impl Task {
    fn holding(&self, survey: Survey) -> Holding {
        let in_directory = if Lane::of(self.signal) == Lane::Disk { self.usage - self.in_layers } else { 0 };
        let in_drivers = if survey.ask == self.signal { self.usage - in_directory } else { 0 };
        let tenant = Tenant {
            alloc: AllocId::from(self.id),
            priority: self.priority,
            stopping: self.ends_at.is_some(),
            memory_request_bytes: 50,
            disk_request_bytes: 50,
            directory: self.id.to_string().into(),
            driver_usage: self.measurable.then_some(in_drivers),
        };
        Holding { tenant, directory_usage: survey.directories.filter(|_| self.measurable).map(|_| in_directory) }
    }
}
