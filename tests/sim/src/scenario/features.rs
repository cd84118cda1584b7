//! Which parts of the product a seed brings into play. With all at once, no one of them would get far.

use crate::dice::Dice;

const BRIEF: u32 = 12;

#[derive(Debug, Clone, Copy)]
pub struct Features {
    /// How often operators act before faults stop.
    pub rounds: u32,
    pub launches: bool,
    pub contests: bool,
    pub shortages: bool,
    pub services: bool,
    pub templates: bool,
    pub hooks: bool,
    /// Host volumes, sticky and migrating disks, and artifacts.
    pub storage: bool,
    /// Namespaces, node pools, variables, policies and tokens.
    pub registers: bool,
    pub enrolment: bool,
    pub compaction: bool,
    pub restores: bool,
    pub clock_steps: bool,
    pub full_disks: bool,
    pub long_faults: bool,
}

impl Features {
    /// Such a run has a smaller cluster too.
    pub fn is_brief(self) -> bool {
        self.rounds == BRIEF
    }

    pub fn new(seed: u64, dice: &mut Dice) -> Self {
        Self {
            rounds: dice.weighted(&[(85, BRIEF), (13, 35), (2, 100)]),
            launches: dice.percent(15),
            contests: dice.percent(15),
            shortages: dice.percent(30),
            services: dice.percent(30),
            templates: dice.percent(20),
            hooks: dice.percent(25),
            // With dice of its own, a feature leaves the seeds without it as they are.
            storage: Dice::new(!seed).percent(20),
            registers: dice.percent(20),
            enrolment: dice.percent(15),
            compaction: dice.percent(20),
            restores: dice.percent(20),
            clock_steps: dice.percent(20),
            full_disks: dice.percent(20),
            long_faults: dice.percent(20),
        }
    }
}
