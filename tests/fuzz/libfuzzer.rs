//! libFuzzer's way in, which `ops/fuzz` builds. One program serves every target, so that there is one link.
#![no_main]

use std::{env, fs, path::Path, sync::LazyLock};

use drayman_fuzz::{TARGETS, Target};
use libfuzzer_sys::{fuzz_mutator, fuzz_target, fuzzer_mutate};

/// Without a name, it lists them all.
static TARGET: LazyLock<&Target> = LazyLock::new(|| match env::var("DRAYMAN_FUZZ_TARGET") {
    Ok(name) => Target::named(&name).unwrap_or_else(|| panic!("there is no target {name:?}")),
    Err(_) => {
        TARGETS.iter().for_each(|target| println!("{}", target.name));
        std::process::exit(0)
    }
});
static SAMPLES: LazyLock<Vec<Vec<u8>>> = LazyLock::new(|| (TARGET.samples)());

fn put_samples_in_corpus() {
    for (number, sample) in SAMPLES.iter().enumerate() {
        if let Some(corpus) = env::var_os("DRAYMAN_FUZZ_CORPUS") {
            fs::write(Path::new(&corpus).join(format!("sample-{number}")), sample).unwrap();
        }
    }
}

fuzz_target!(init: put_samples_in_corpus(), |input: &[u8]| {
    (TARGET.check)(input);
});

// Every other change is libFuzzer's own, which learns from the comparisons that the parser makes.
fuzz_mutator!(|buffer: &mut [u8], size: usize, most: usize, seed: u32| {
    if seed.is_multiple_of(2) {
        return fuzzer_mutate(buffer, size, most);
    }
    let mutated = TARGET.mutated(&buffer[..size], &SAMPLES, seed.into());
    let size = mutated.len().min(most);
    buffer[..size].copy_from_slice(&mutated[..size]);
    size
});
