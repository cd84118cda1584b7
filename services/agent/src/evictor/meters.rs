//! The evictor's metrics, which its agent serves.

use std::{
    collections::BTreeSet,
    sync::{Mutex, MutexGuard, PoisonError},
};

use drayman_events::{
    Grounds, PressureSignal, Relief,
    evictor::{Readings, Report},
};
use metrics::{Counter, counter, gauge};

const EPHEMERAL_DISK: &str = "ephemeral_disk";
const OUTCOMES: [&str; 4] = ["enough", "too_little", "out_of_reach", "unmeasured"];

/// Signals whose present shortage has cost an eviction. The clean-up that ends it has avoided none.
fn evicted_for() -> MutexGuard<'static, BTreeSet<PressureSignal>> {
    static SIGNALS: Mutex<BTreeSet<PressureSignal>> = Mutex::new(BTreeSet::new());
    SIGNALS.lock().unwrap_or_else(PoisonError::into_inner)
}

fn cycles(signal: PressureSignal, outcome: &'static str) -> Counter {
    counter!("drayman_evictor_cycles_total", "signal" => signal.name(), "outcome" => outcome)
}

fn evictions(signal: &'static str) -> Counter {
    counter!("drayman_evictor_evictions_total", "signal" => signal)
}

fn avoided(signal: PressureSignal) -> Counter {
    counter!("drayman_evictor_evictions_avoided_total", "signal" => signal.name())
}

fn restarts() -> Counter {
    counter!("drayman_evictor_restarts_total")
}

/// A counter that first appears at 1 shows no increase.
pub fn begin() {
    let by_signal = PressureSignal::ALL.into_iter().flat_map(|signal| [evictions(signal.name()), avoided(signal)]);
    by_signal.chain([evictions(EPHEMERAL_DISK), restarts()]).for_each(|counter| counter.increment(0));
    for signal in PressureSignal::ALL {
        OUTCOMES.into_iter().for_each(|outcome| cycles(signal, outcome).increment(0));
    }
    pressure(&BTreeSet::new());
    gauge!("drayman_evictor_up").set(0);
}

pub fn lost() {
    gauge!("drayman_evictor_up").set(0);
    restarts().increment(1);
}

pub fn readings(readings: &Readings) {
    gauge!("drayman_evictor_up").set(1);
    for (signal, reading) in readings {
        let labels = [("signal", signal.name())];
        counter!("drayman_evictor_failed_readings_total", &labels).increment(reading.is_err().into());
        if let Ok(reading) = reading {
            gauge!("drayman_evictor_available", &labels).set(reading.available as f64);
            gauge!("drayman_evictor_capacity", &labels).set(reading.capacity as f64);
        }
    }
}

pub fn pressure(pressure: &BTreeSet<PressureSignal>) {
    for signal in PressureSignal::ALL {
        gauge!("drayman_evictor_pressure", "signal" => signal.name()).set(f64::from(pressure.contains(&signal)));
    }
}

pub fn report(report: &Report) {
    if let Report::PressureEnded(signal) = report {
        evicted_for().remove(signal);
    }
    let Report::Reclaimed { before, cleanups, after } = report else { return };
    let [enough, too_little, out_of_reach, unmeasured] = OUTCOMES;
    let outcome = match after {
        Relief::Enough { .. } => enough,
        Relief::TooLittle { .. } => too_little,
        Relief::OutOfReach { .. } => out_of_reach,
        Relief::Unmeasured { .. } => unmeasured,
    };
    cycles(before.signal, outcome).increment(1);
    if outcome == enough && !evicted_for().remove(&before.signal) && cleanups.iter().any(|cleaned| cleaned.count > 0) {
        avoided(before.signal).increment(1);
    }
}

pub fn eviction(grounds: Grounds) {
    let signal = match grounds {
        Grounds::Pressure(breach) => {
            evicted_for().insert(breach.signal);
            breach.signal.name()
        }
        Grounds::EphemeralDisk => EPHEMERAL_DISK,
    };
    evictions(signal).increment(1);
}
