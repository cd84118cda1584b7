//! The evictor's metrics, which its agent serves.

use std::collections::BTreeSet;

use drayman_events::{
    Grounds, PressureSignal, Relief,
    evictor::{Readings, Report},
};
use metrics::{Counter, counter, gauge};

const EPHEMERAL_DISK: &str = "ephemeral_disk";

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
    let Report::Reclaimed { before, cleanups, after } = report else { return };
    let outcome = match after {
        Relief::Enough { .. } => "enough",
        Relief::TooLittle { .. } => "too_little",
        Relief::OutOfReach { .. } => "out_of_reach",
        Relief::Unmeasured { .. } => "unmeasured",
    };
    counter!("drayman_evictor_cycles_total", "signal" => before.signal.name(), "outcome" => outcome).increment(1);
    let removed_something = cleanups.iter().any(|cleaned| cleaned.count > 0);
    avoided(before.signal).increment((matches!(after, Relief::Enough { .. }) && removed_something).into());
}

pub fn eviction(grounds: Grounds) {
    let signal = match grounds {
        Grounds::Pressure(breach) => breach.signal.name(),
        Grounds::EphemeralDisk => EPHEMERAL_DISK,
    };
    evictions(signal).increment(1);
}
