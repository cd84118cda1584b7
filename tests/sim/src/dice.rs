//! Every choice in a run comes from here, and so from its seed.

use std::ops::RangeInclusive;

use drayman_events::Span;

pub struct Dice(fastrand::Rng);

impl Dice {
    pub fn new(seed: u64) -> Self {
        Self(fastrand::Rng::with_seed(seed))
    }

    pub fn percent(&mut self, chance: u32) -> bool {
        self.0.u32(0..100) < chance
    }

    pub fn number(&mut self, range: RangeInclusive<u32>) -> u32 {
        self.0.u32(range)
    }

    pub fn millis(&mut self, range: RangeInclusive<u64>) -> Span {
        Span::from_millis(self.0.u64(range))
    }

    pub fn seconds(&mut self, range: RangeInclusive<u64>) -> Span {
        Span::from_secs(self.0.u64(range))
    }

    pub fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.0.u32(0..choices.len() as u32) as usize].clone()
    }

    pub fn weighted<T: Copy>(&mut self, choices: &[(u32, T)]) -> T {
        let mut spread = choices.iter().flat_map(|(weight, choice)| std::iter::repeat_n(*choice, *weight as usize));
        let place = self.0.u32(0..choices.iter().map(|(weight, _)| weight).sum());
        spread.nth(place as usize).expect("the place is within the sum")
    }

    pub fn id<T: From<u128>>(&mut self) -> T {
        self.0.u128(..).into()
    }

    pub fn seed(&mut self) -> u64 {
        self.0.u64(..)
    }
}
