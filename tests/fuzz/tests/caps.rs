//! Caps that the kernel enforces. They count what C allocates too, and end a loop that never returns.

use std::{env, fs, hint::black_box, os::unix::process::ExitStatusExt, process::Command, thread};

use rustix::process::{Resource, Rlimit, Signal, setrlimit};

const INSIDE: &str = "DRAYMAN_FUZZ_CAPPED";
/// That of tokio's threads, on which the services parse.
const STACK_BYTES: usize = 2 << 20;
const TICKS_IN_A_SECOND: u64 = 100;

/// For one step, in an unoptimized build.
#[derive(Clone, Copy)]
pub struct Caps {
    pub memory_mib: u64,
    pub cpu_seconds: u64,
}

impl Caps {
    /// From now on, beyond what the process has used so far. `step` is named if it fails.
    pub fn allow(self, step: &str) {
        println!("\nstep: {step}");
        let stat = fs::read_to_string("/proc/self/stat").unwrap();
        let fields = stat.rsplit_once(") ").unwrap().1.split(' ');
        let ticks: u64 = fields.skip(11).take(2).map(|field| field.parse::<u64>().unwrap()).sum();
        limit(Resource::Cpu, ticks.div_ceil(TICKS_IN_A_SECOND) + self.cpu_seconds);

        let status = fs::read_to_string("/proc/self/status").unwrap();
        let data = status.lines().find_map(|line| line.strip_prefix("VmData:")?.strip_suffix("kB"));
        limit(Resource::Data, (data.unwrap().trim().parse::<u64>().unwrap() << 10) + (self.memory_mib << 20));
    }
}

fn limit(resource: Resource, most: u64) {
    setrlimit(resource, Rlimit { current: Some(most), ..rustix::process::getrlimit(resource) }).unwrap();
}

/// Runs the calling test again in a new process, which skips all work but this. The error says how that process ended.
fn run_apart(name: &str, work: impl FnOnce() + Send) -> Result<(), String> {
    if let Ok(wanted) = env::var(INSIDE) {
        if wanted != name {
            return Ok(());
        }
        limit(Resource::Core, 0);
        // A parser may catch the panic of a thread of its own.
        std::panic::set_hook(Box::new(|panic| {
            eprintln!("{panic}");
            std::process::exit(1)
        }));
        thread::scope(|scope| _ = thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, work).unwrap());
        println!("\nstep: none is left");
        std::process::exit(0);
    }
    let mut command = Command::new(env::current_exe().unwrap());
    command.args(["--exact", thread::current().name().unwrap(), "--nocapture"]).env(INSIDE, name);
    let output = command.output().unwrap();
    let (said, complaint) = (String::from_utf8_lossy(&output.stdout), String::from_utf8_lossy(&output.stderr));
    match said.lines().filter_map(|line| line.strip_prefix("step: ")).next_back().unwrap_or("before the first") {
        "none is left" => Ok(()),
        step if output.status.signal() == Some(Signal::XCPU.as_raw()) => Err(format!("{step}: out of processor time")),
        step => Err(format!("{step}: {}\n{complaint:.3000}", output.status)),
    }
}

/// `name` is the only one of its kind in the test.
#[track_caller]
pub fn capped(name: &str, work: impl FnOnce() + Send) {
    run_apart(name, work).unwrap_or_else(|ending| panic!("{name}: {ending}"));
}

#[track_caller]
fn assert_stopped(words: &str, misdeed: fn()) {
    let ending = run_apart("", || {
        Caps { memory_mib: 16, cpu_seconds: 1 }.allow("the misdeed");
        misdeed();
    });
    assert!(ending.as_ref().is_err_and(|it| it.starts_with("the misdeed") && it.contains(words)), "{ending:?}");
}

#[test]
fn memory_that_is_only_reserved_counts() {
    assert_stopped("memory allocation", || drop(black_box(Vec::<u8>::with_capacity(32 << 20))));
}

#[test]
fn an_endless_loop_is_ended() {
    assert_stopped("out of processor time", || while black_box(true) {});
}

#[test]
fn deep_recursion_is_caught() {
    fn descend(levels: usize) -> u8 {
        let frame = black_box([0; 1024]);
        if levels == 0 { 0 } else { descend(levels - 1) + frame[0] }
    }
    assert_stopped("overflowed its stack", || _ = descend(4096));
}

#[test]
fn a_panic_counts_even_if_it_is_caught() {
    assert_stopped("on purpose", || _ = thread::spawn(|| panic!("on purpose")).join());
}
