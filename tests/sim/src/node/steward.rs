//! The agent's side of the evictor's socket, and its housekeeping. Clean-ups and the drivers' figures take time.

use std::collections::VecDeque;

use drayman_agent::core::{Core, Files, Now};
use drayman_events::{
    AllocId, Cleaned, Cleanup, NodeId,
    PressureSignal::{self, *},
    Retention, Span, Timestamp,
    evictor::{Ask, Reply, Tenant},
};

use super::{agent::Stirred, supply::Part};
use crate::{
    check::Note,
    net::{Addr, Input},
    world::{Io, World},
};

pub struct Steward {
    node: NodeId,
    starts_evictor_at: Option<Timestamp>,
    /// This and the next with the time at which each is done. A clean-up takes only what had finished at its start.
    cleaning: Option<(Timestamp, Cleanup, Vec<AllocId>)>,
    /// Those of memory and PIDs, and those of layers.
    surveys: [VecDeque<(Timestamp, Vec<Tenant>)>; 2],
}

fn done_at(world: &mut World) -> Timestamp {
    let most_ms = if world.calm { 20 } else { world.dice.weighted(&[(6, 20), (3, 300), (1, 3000)]) };
    world.now + world.dice.millis(1..=most_ms)
}

impl Steward {
    pub fn new(node: NodeId, starts_evictor_at: Option<Timestamp>) -> Self {
        Self { node, starts_evictor_at, cleaning: None, surveys: Default::default() }
    }

    pub fn evictor_is_gone(&mut self, io: &mut Io) {
        let delay = Span::from_millis(io.world.dice.pick(&[100, 100, 800, 10_000]));
        *self = Self::new(self.node, Some(io.now() + delay));
    }

    pub fn answer(&mut self, ask: Ask, core: &mut Core, now: Now, io: &mut Io) {
        match ask {
            Ask::Show(_) => core.measured(),
            Ask::Report(report) => core.report(report, now),
            Ask::Evict(alloc, eviction) => {
                let machine = io.world.machine(self.node);
                machine.store.unstored_evictions.extend(machine.evicted.insert(alloc).then_some(alloc));
                core.evict(alloc, eviction, now);
            }
            Ask::CleanUp(cleanup) => {
                let open = self.cleaning.replace((done_at(io.world), cleanup, core.finished_allocs()));
                assert!(open.is_none(), "an evictor asked for two clean-ups at once");
            }
            Ask::Tenants(signal) => {
                let tenants = self.tenants(signal, core, io);
                self.surveys[usize::from(!matches!(signal, Memory | Pids))].push_back((done_at(io.world), tenants));
            }
        }
    }

    fn tenants(&self, signal: PressureSignal, core: &Core, io: &mut Io) -> Vec<Tenant> {
        let World { machines, dice, now, .. } = io.world;
        let machine = &machines[&self.node];
        let signal = match signal {
            NodefsBytes => ImagefsBytes,
            NodefsInodes => ImagefsInodes,
            other => other,
        };
        let mut tenants = core.tenants(|_| Default::default());
        for tenant in &mut tenants {
            let is_known = machine.supply.works(Part::Usage, *now) || dice.percent(50);
            tenant.driver_usage = is_known.then(|| machine.usage(tenant.alloc, signal, *now));
        }
        tenants
    }

    /// An operator has asked for every clean-up.
    pub fn tidy(&self, core: &mut Core, now: Now, io: &mut Io) {
        for cleanup in [Cleanup::DeadContainers, Cleanup::AllocDirs, Cleanup::UnusedImages] {
            let cleaned = self.clean(cleanup, core.finished_allocs(), core, io);
            if cleaned.count > 0 {
                core.tidied(Retention::Requested, cleaned, now);
            }
        }
    }

    fn clean(&self, cleanup: Cleanup, finished: Vec<AllocId>, core: &mut Core, io: &mut Io) -> Cleaned {
        let World { dice, now, calm, .. } = io.world;
        let (now, held_until) = (*now, (!*calm && dice.percent(25)).then(|| *now + dice.millis(100..=20_000)));
        let cleaned = io.world.machine(self.node).clean(cleanup, &finished, held_until, now);
        if cleanup == Cleanup::AllocDirs {
            let files = if cleaned.error.is_none() { Files::Removed } else { Files::Remnant };
            finished.into_iter().for_each(|alloc| core.cleaned(alloc, files));
        }
        cleaned
    }

    pub fn poll(&mut self, core: &mut Stirred, io: &mut Io) {
        let evictor = Addr::Evictor(self.node);
        if self.starts_evictor_at.take_if(|at| io.is_due(*at)).is_some() {
            io.world.machine(self.node).briefing = Some(core.pressure());
            io.hand(evictor, Input::Start);
        }
        if let Some((_, cleanup, finished)) = self.cleaning.take_if(|(at, ..)| io.is_due(*at)) {
            let cleaned = self.clean(cleanup, finished, core, io);
            io.note(Note::CleanedUp(self.node, cleaned.clone()));
            io.hand(evictor, Input::Reply(Reply::Cleaned(cleaned)));
        }
        for (queue, reply) in self.surveys.iter_mut().zip([Reply::Tenants, Reply::Layers]) {
            while queue.front().is_some_and(|(at, _)| io.is_due(*at))
                && let Some((_, mut tenants)) = queue.pop_front()
            {
                tenants.retain(|tenant| core.files(tenant.alloc).is_none());
                io.hand(evictor, Input::Reply(reply(tenants)));
            }
        }
    }
}
