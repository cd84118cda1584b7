use crate::{Epoch, Role};

super::fields! {
    {}

    /// From here on the log may hold the events of this level.
    FormatLevelRaised { level: u32 }

    /// A process took over a role. Commands under older epochs are refused.
    EpochClaimed { role: Role, epoch: Epoch }
}
