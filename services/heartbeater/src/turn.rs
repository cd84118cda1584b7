//! Keeps a core from asking again for what its state has yet to show.

use drayman_events::{Index, wire::Answer};
use drayman_state::State;

#[derive(Debug, Clone, Copy, Default)]
pub enum Turn {
    #[default]
    Free,
    Asked,
    AnsweredAt(Index),
}

impl Turn {
    pub fn answered(answers: &[Answer]) -> Self {
        answers.iter().map(|answer| answer.index).max().map_or(Self::Free, Self::AnsweredAt)
    }

    pub fn is_free(self, state: &State) -> bool {
        match self {
            Self::Free => true,
            Self::Asked => false,
            Self::AnsweredAt(index) => state.index() >= index,
        }
    }
}
