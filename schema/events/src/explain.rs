//! Pressure and eviction in words, which the API and the command line share.

use crate::{Breach, Choice, Cleaned, Eviction, Grounds, PressureSignal, Relief, Severity};

impl Breach {
    /// Such as `nodefs.available was 3.0 MiB, below the hard threshold of 8.0 MiB`.
    pub fn explain(&self) -> String {
        let Self { signal, available, threshold, target, .. } = *self;
        let severity = if self.severity == Severity::Hard { "hard" } else { "soft" };
        let mut limit = format!("the {severity} threshold of {}", signal.show(threshold));
        if available >= threshold && target > threshold {
            limit = format!("the {} that {limit} and the minimum reclaim ask for", signal.show(target));
        }
        format!("{signal} was {}, below {limit}", signal.show(available))
    }
}

impl Cleaned {
    /// Such as `unused images: 2 removed`.
    pub fn explain(&self) -> String {
        let count = if self.count == 0 { "none".to_owned() } else { self.count.to_string() };
        let error = self.error.as_ref().map(|error| format!(", with an error ({error})")).unwrap_or_default();
        format!("{}: {count} removed{error}", self.cleanup)
    }
}

impl Relief {
    /// Such as `measured again: 9.0 MiB available, which is enough`.
    pub fn explain(&self, signal: PressureSignal) -> String {
        let measured = |available: &u64| format!("measured again: {} available, which is", signal.show(*available));
        match self {
            Self::Enough { available } => format!("{} enough", measured(available)),
            Self::TooLittle { available } => format!("{} too little", measured(available)),
            Self::OutOfReach { available, evictable } => format!(
                "{} too little; evicting all that may go would free only {}, so nothing is evicted",
                measured(available),
                signal.show(*evictable)
            ),
            Self::Unmeasured { error } => format!("could not measure again ({error}), so nothing is evicted"),
        }
    }
}

impl Eviction {
    /// Follows "evicted": the grounds, what the victim used, and why it was the one.
    pub fn explain(&self) -> String {
        let show = |amount| self.grounds.signal().show(amount);
        let used = self.usage.map_or("its usage is unknown".to_owned(), |usage| format!("it used {}", show(usage)));
        let asked = self.request.map(|request| format!(" and had asked for {}", show(request))).unwrap_or_default();
        let Grounds::Pressure(breach) = self.grounds else { return format!("{}: {used}{asked}", self.grounds) };
        let among = format!("of {} candidates it", self.candidates);
        let choice = match self.choice {
            Choice::OnlyCandidate => "it was the only candidate".to_owned(),
            Choice::OverRequest => format!("{among} alone was over its request"),
            Choice::LowestPriority => format!("{among} came first by its low priority of {}", self.priority),
            Choice::LargestExcess if self.request.is_none() => format!("{among} came first by its usage"),
            Choice::LargestExcess => format!("{among} came first by its usage against its request"),
        };
        format!("{}: {}; {used}{asked}; {choice}", self.grounds, breach.explain())
    }
}
