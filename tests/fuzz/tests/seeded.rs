//! Every target with its samples, its kept findings, and the inputs that the first seeds make.

use std::{env, fs, path::Path};

use drayman_fuzz::{TARGETS, Target, Verdict};

use crate::caps::{Caps, capped};

fn run(name: &str, seeds: u64, memory_mib: u64) {
    let (target, caps) = (Target::named(name).unwrap(), Caps { memory_mib, cpu_seconds: 10 });
    let seeds = seeds * env::var("DRAYMAN_FUZZ_TIMES").map_or(1, |times| times.parse().unwrap());
    let last_input = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("{name}.input"));
    capped(name, || {
        let check = |what: String, input: &[u8]| {
            fs::write(&last_input, input).unwrap();
            caps.allow(&format!("{what}, which is in {}", last_input.display()));
            (target.check)(input)
        };
        let findings = fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("findings").join(name));
        for path in findings.into_iter().flatten().map(|entry| entry.unwrap().path()) {
            check(path.display().to_string(), &fs::read(&path).unwrap());
        }
        let samples = (target.samples)();
        let verdicts = (0..seeds).map(|seed| {
            let sample = &samples[fastrand::Rng::with_seed(!seed).usize(..samples.len())];
            let input = target.mutated(sample, &samples, seed);
            (check(format!("seed {seed}"), &input), input != *sample)
        });
        let verdicts: Vec<_> = verdicts.collect();
        // Otherwise the mutation is too blunt to get past the first checks, or too timid to trip any.
        for wanted in [Verdict::Accepted, Verdict::Refused] {
            let count = verdicts.iter().filter(|verdict| **verdict == (wanted, true)).count() as u64;
            assert!(count * 20 >= seeds, "only {count} of {seeds} changed inputs were {wanted:?}");
        }
        fs::remove_file(&last_input).unwrap();
    });
}

macro_rules! seeded {
    ($($test:ident: $seeds:literal seeds, $memory_mib:literal MiB;)*) => {
        $(#[test]
        fn $test() {
            run(&stringify!($test).replace('_', "-"), $seeds, $memory_mib);
        })*

        #[test]
        fn no_target_and_no_finding_is_left_out() {
            let tested = [$(stringify!($test).replace('_', "-")),*];
            assert!(TARGETS.iter().map(|target| target.name).eq(&tested));
            for folder in fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("findings")).unwrap() {
                assert!(tested.contains(&folder.unwrap().file_name().into_string().unwrap()));
            }
        }
    };
}

// The caps follow from the limits: 16 MiB for a length in bincode, 32 MiB for a chunk, 64 MiB for what HCL makes.
// A template has a stack of its own.
seeded! {
    record: 600 seeds, 24 MiB;
    snapshot: 200 seeds, 48 MiB;
    segment: 400 seeds, 48 MiB;
    audit: 600 seeds, 64 MiB;
    export: 200 seeds, 64 MiB;
    job_hcl: 250 seeds, 256 MiB;
    job_json: 200 seeds, 64 MiB;
    injection: 300 seeds, 64 MiB;
    expression: 1000 seeds, 256 MiB;
    config: 400 seeds, 8 MiB;
    policy: 600 seeds, 8 MiB;
    template: 600 seeds, 512 MiB;
    duration: 1000 seeds, 4 MiB;
    quantity: 600 seeds, 4 MiB;
    version: 1000 seeds, 4 MiB;
    cron: 400 seeds, 4 MiB;
    filter: 1000 seeds, 4 MiB;
    time: 1000 seeds, 4 MiB;
    artifact: 1000 seeds, 4 MiB;
}
