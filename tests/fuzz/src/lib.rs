//! Gives every parser bad input. The seeded tests and libFuzzer share each [`Target`]: its check, samples and mutation.

pub mod forge;
mod mutate;
mod targets;

use fastrand::Rng;

use crate::mutate::Mutation;
pub use crate::targets::TARGETS;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Verdict {
    Accepted,
    Refused,
}

impl<T, E> From<Result<T, E>> for Verdict {
    fn from(outcome: Result<T, E>) -> Self {
        if outcome.is_ok() { Self::Accepted } else { Self::Refused }
    }
}

#[derive(Debug)]
pub struct Target {
    pub name: &'static str,
    /// Parses any bytes, and uses the result. It panics if a property does not hold.
    pub check: fn(&[u8]) -> Verdict,
    pub samples: fn() -> Vec<Vec<u8>>,
    mutation: Mutation,
}

impl Target {
    pub fn named(name: &str) -> Option<&'static Self> {
        TARGETS.iter().find(|target| target.name == name)
    }

    /// `input` after a few changes that know its format. They may take parts from `samples`.
    pub fn mutated(&self, input: &[u8], samples: &[Vec<u8>], seed: u64) -> Vec<u8> {
        let rng = &mut Rng::with_seed(seed);
        let changes = *mutate::pick(rng, &[1, 1, 1, 2, 2, 4]);
        (0..changes).fold(input.to_vec(), |input, _| {
            let donor = mutate::pick(rng, samples);
            (self.mutation)(rng, &input, donor)
        })
    }
}
