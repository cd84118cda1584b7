//! Reading a task that writes a great deal.

use std::{
    io::{Read, Write},
    net::TcpStream,
};

use drayman_harness::Signal;

use super::*;

#[test]
fn a_read_without_follow_leaves_out_what_is_written_long_after_it_began() {
    let cluster = cluster(1);
    let (zeros, mark) = ("head -c 30000000 /dev/zero", "echo $$ >> $TMPDIR/steps");
    run_once(&cluster, "batch", &format!("{zeros}; {mark}; {AWAIT_GO}; head -c 2000000 /dev/zero; echo LATER"), "");
    let alloc = await_alloc(&cluster, "running");
    await_pids(&cluster, "steps", 1);
    let mut reader = TcpStream::connect(cluster.http_address()).unwrap();
    let (path, host) = (format!("/v1/client/fs/logs/{alloc}?task=main&type=stdout&plain=true"), cluster.http_address());
    write!(reader, "GET {path} HTTP/1.1\r\nHost: {host}\r\nConnection: close\r\n\r\n").unwrap();
    reader.read_exact(&mut [0]).unwrap();
    cluster.write("go", "");
    await_alloc(&cluster, "complete");
    let mut rest = Vec::new();
    reader.read_to_end(&mut rest).unwrap();
    assert!((29_000_000..31_000_000).contains(&rest.len()), "{}", rest.len());
}

#[test]
fn job_run_shows_little_of_a_huge_line_of_standard_error() {
    let cluster = cluster(1);
    let script = "head -c 1000000 /dev/zero | tr -c x x >&2; echo >&2; echo the cause >&2; exit 1";
    cluster.write("job.hcl", shell_job("job", "batch", script, NO_RETRY, ""));
    let said = cluster.drayman(&["job", "run", "--wait", "job.hcl"]).stderr;
    assert!(said.len() < 2000 && said.contains("x...\n  the cause"), "{said:.2000}");
}

#[test]
fn a_follower_says_what_rotation_deleted_before_it_was_read() {
    let cluster = cluster(1);
    let script = format!("echo first; {AWAIT_GO}; head -c 40000000 /dev/zero");
    run_once(&cluster, "batch", &script, "logs {\nmax_files = 1\nmax_file_size = 1\n}");
    let alloc = await_alloc(&cluster, "running");
    let follower = cluster.begin(cluster.drayman_command(&["alloc", "logs", "-f", "--stdout", &alloc]));
    wait_until("the first line", || follower.stdout().contains("first"));
    follower.signal(Signal::STOP);
    cluster.write("go", "");
    await_alloc(&cluster, "complete");
    follower.signal(Signal::CONT);
    let output = follower.wait();
    let counts = output.stderr.lines().filter_map(|line| line.strip_prefix("warning: skipped ")?.split(' ').next());
    let skipped: usize = counts.map(|count| count.parse::<usize>().unwrap()).sum();
    assert!(skipped > 0);
    assert_eq!(output.stdout.len() + skipped, 40_000_006);
}
