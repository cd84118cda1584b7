//! What callers get at ten times the rate that the cluster sustains.

use std::time::Duration;

use crate::{
    DRAYMAN,
    flood::{Flood, Outcome, Way},
    measure::{setting, summary},
};

const STEADY: Duration = Duration::from_secs(3);
const BURST: Duration = Duration::from_secs(8);

pub fn ten_times_the_rate() {
    let labels = setting("BENCH_LABELS", 1024);
    let mut flood = Flood::new(DRAYMAN, labels);
    for way in Way::ALL {
        let figures = flood.run(way, STEADY, BURST);
        let (sustained, offered, recorded) = (figures.sustained, figures.offered, figures.recorded);
        println!("{way:?}: commands a second");
        println!(
            "  sustained {sustained:.0}, offered {offered:.0} ({:.1} times), recorded {recorded:.0}",
            offered / sustained
        );
        for outcome in [Outcome::Recorded, Outcome::PushedBack, Outcome::Unknown] {
            let calls = figures.calls.iter().filter(|call| call.outcome == outcome);
            let waits: Vec<_> = calls.map(|call| call.took).collect();
            if !waits.is_empty() {
                println!("  {outcome:?}: {}", summary(waits));
            }
        }
        println!("  reads: {}", summary(figures.reads));
        println!(
            "  a failed task replaced in {:.2?}, a write after the end in {:.2?}",
            figures.replacement, figures.recovery
        );
        let growth: Vec<_> = figures.growth_mib.iter().map(|(name, mib)| format!("{name} {mib:.1}")).collect();
        println!("  peak growth in MiB: {}", growth.join(", "));
    }
    println!("the log holds just the {} acknowledged commands, and no node was down", flood.check_the_log());
}
