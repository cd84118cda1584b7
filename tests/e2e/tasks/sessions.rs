//! `alloc exec` and job actions.

use std::{
    fs::File,
    io::{Read, Write},
    process::{Child, Command},
};

use drayman_harness::{Cluster, Output, Signal, is_alive, needs_root, shell_job, signal, wait_for, wait_until};
use rustix::{
    pty::{self, OpenptFlags},
    termios::{Winsize, tcsetwinsize},
};
use serde_json::json;

use super::id;
use crate::{exec, nomad_cli::assert_says};

type Client = fn(&Cluster, &[&str]) -> Command;

const CLIENTS: [Client; 2] =
    [|cluster, args| cluster.nomad_command(args), |cluster, args| cluster.drayman_command(args)];

/// Runs the client with that file as its standard input.
fn fed(cluster: &Cluster, client: &Command, file: &str) -> Output {
    let mut shell = cluster.command("/bin/sh", &["-c", "exec \"$@\" < \"$0\"", file]);
    shell.arg(client.get_program()).args(client.get_args());
    cluster.begin(shell).wait()
}

/// A client, as somebody at a terminal sees it.
struct Terminal {
    client: Child,
    device: File,
    shown: Vec<u8>,
}

impl Terminal {
    fn open(mut client: Command) -> Self {
        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
        let device = pty::openpt(flags).unwrap();
        pty::unlockpt(&device).unwrap();
        rustix::io::ioctl_fionbio(&device, true).unwrap();
        tcsetwinsize(&device, Winsize { ws_row: 31, ws_col: 97, ws_xpixel: 0, ws_ypixel: 0 }).unwrap();
        let end = || pty::ioctl_tiocgptpeer(&device, flags).unwrap();
        let client = client.stdin(end()).stdout(end()).stderr(end()).spawn().unwrap();
        Self { client, device: device.into(), shown: Vec::new() }
    }

    fn press(&mut self, keys: &str) {
        self.device.write_all(keys.as_bytes()).unwrap();
    }

    #[track_caller]
    fn expect(&mut self, words: &str) {
        wait_until(&format!("the terminal to show {words:?}"), || {
            _ = self.device.read_to_end(&mut self.shown);
            let (shown, ended) = (String::from_utf8_lossy(&self.shown), self.client.try_wait().unwrap());
            assert!(ended.is_none(), "{ended:?} after {shown:?}");
            shown.contains(words)
        });
    }

    fn resize(&self, rows: u16, columns: u16) {
        tcsetwinsize(&self.device, Winsize { ws_row: rows, ws_col: columns, ws_xpixel: 0, ws_ypixel: 0 }).unwrap();
        signal(self.client.id(), Signal::WINCH);
    }

    #[track_caller]
    fn code(mut self) -> Option<i32> {
        wait_for("the client's end", || self.client.try_wait().unwrap()).code()
    }
}

/// What holds for every driver, from both clients. The allocation has one task, `main`.
pub fn assert_can_be_entered(cluster: &Cluster, alloc: &str) {
    let bulk: String = (0..150_000).map(|line| format!("{line}\n")).collect();
    cluster.write("bulk", &bulk);
    for client in CLIENTS {
        let exec = |args: &[&str]| client(cluster, &[&["alloc", "exec", alloc], args].concat());
        let said = cluster.begin(exec(&["sh", "-c", "echo $NOMAD_TASK_NAME $0; echo oh >&2; exit 3", "-task"])).wait();
        assert_eq!((said.code, &*said.stdout, &*said.stderr), (Some(3), "main -task\n", "oh\n"));
        assert!(fed(cluster, &exec(&["cat"]), "bulk").ok() == bulk, "input did not come back as it went");
        let missing = cluster.begin(exec(&["no-such-program"])).wait();
        assert!(matches!(missing.code, Some(126 | 127)), "{missing:?}");

        let script = "trap 'read word; echo got-$word; read word; exit 7' INT; while :; do stty size; sleep 0.1; done";
        let mut terminal = Terminal::open(exec(&["sh", "-c", script]));
        terminal.expect("31 97");
        terminal.resize(40, 120);
        terminal.expect("40 120");
        terminal.press("\x03");
        terminal.expect("^C");
        terminal.press("this\r");
        terminal.expect("got-this");
        terminal.press("\r");
        assert_eq!(terminal.code(), Some(7));

        // A client that dies takes its program along.
        let session = cluster.begin(exec(&["sh", "-c", "sleep 600 & echo $!; wait"]));
        let pid = wait_for("the program", || session.stdout().strip_suffix('\n').map(str::to_owned));
        let is_there =
            || cluster.begin(exec(&["sh", "-c", &format!("grep -q sleep /proc/{pid}/cmdline")])).wait().code == Some(0);
        assert!(is_there());
        drop(session);
        wait_until("the program to be killed", || !is_there());
    }
}

#[test]
fn commands_and_actions_run_inside_a_bare_task() {
    let mut cluster = exec::cluster(1);
    let action =
        "action \"greet\" {\ncommand = \"/bin/sh\"\nargs = [\"-c\", \"echo hello from ${NOMAD_JOB_ID}; exit 4\"]\n}";
    cluster.submit(&shell_job("web", "service", "exec sleep 600", "", action));
    let alloc = id(&cluster.await_allocs("web", "running", 1)[0]);
    assert_can_be_entered(&cluster, &alloc);

    for client in CLIENTS {
        let greeted = cluster
            .begin(client(&cluster, &["action", "-job", "web", "-group", "main", "-task", "main", "greet"]))
            .wait();
        assert_eq!((greeted.code, &*greeted.stdout), (Some(4), "hello from web\n"), "{greeted:?}");
        let unknown = cluster
            .begin(client(&cluster, &["job", "action", "-job=web", "-alloc", &alloc, "-task=main", "gret"]))
            .wait();
        assert!(unknown.code == Some(1) && unknown.stderr.contains("\"gret\""), "{unknown:?}");
        assert_eq!(
            cluster.begin(client(&cluster, &["alloc", "exec", "-i=false", "-job", "web", "echo", "é"])).wait().ok(),
            "é\n"
        );
    }
    let args = ["-c", "echo hello from ${NOMAD_JOB_ID}; exit 4"];
    let listed =
        json!([{"Name": "greet", "Command": "/bin/sh", "Args": args, "TaskName": "main", "TaskGroupName": "main"}]);
    assert_eq!(cluster.drayman(&["job", "action", "-job", "web", "-json"]).json(), listed);

    let mut terminal =
        Terminal::open(cluster.drayman_command(&["alloc", "exec", &alloc, "sh", "-c", "echo here; cat"]));
    terminal.expect("here");
    terminal.press("\r~.");
    assert_eq!(terminal.code(), Some(0));

    let route = format!("/v1/client/allocation/{alloc}/exec?task=main&command=");
    for (command, header, status, words) in [
        ("%5B%22true%22%5D", ("accept", "*/*"), 400, "only a WebSocket"),
        ("true", ("accept", "*/*"), 400, "a JSON list"),
        ("%5B%22true%22%5D", ("origin", "http://localhost:1"), 403, "cross-origin"),
    ] {
        let answer = cluster.api().try_send("GET", &format!("{route}{command}"), &[header], "").unwrap();
        assert!(answer.status == status && answer.body.contains(words), "{answer:?}");
    }

    // A session ends with its agent, and a later agent can enter the same run.
    let session =
        cluster.begin(cluster.drayman_command(&["alloc", "exec", &alloc, "sh", "-c", "echo $$; exec sleep 600"]));
    let pid: u32 = wait_for("the program", || session.stdout().strip_suffix('\n')?.parse().ok());
    cluster.kill(exec::AGENT);
    wait_until("the program to be killed", || !is_alive(pid));
    cluster.start(exec::AGENT);
    assert_says(&session.wait().stderr, &["the session has ended on its node"]);
    cluster.await_health(exec::AGENT, "active");
    assert_eq!(cluster.drayman(&["alloc", "exec", &alloc, "printenv", "NOMAD_ALLOC_ID"]).ok().trim(), alloc);
}

#[test]
fn a_command_shares_its_tasks_user_and_isolation() {
    if !needs_root() {
        return;
    }
    let cluster = exec::cluster(1);
    let view =
        "id -u; readlink /proc/self/ns/pid /proc/self/ns/mnt; cat /proc/self/cgroup; grep Cap /proc/self/status; ls /";
    let script = format!("trap 'echo hung up' HUP; ({view}) > local/view; echo began; while :; do sleep 0.05; done");
    let task = exec::Task::submit(&cluster, "web", "exec", &script, "", "");
    task.await_said("began");
    cluster.await_allocs("web", "running", 1);
    let seen = cluster.nomad(&["alloc", "exec", &task.alloc, "sh", "-c", view]).ok();
    assert!(seen.starts_with(&format!("{}\n", exec::NOBODY)), "{seen}");
    assert_eq!(seen, std::fs::read_to_string(task.alloc_dir.join("main/local/view")).unwrap());
    assert_can_be_entered(&cluster, &task.alloc);
    cluster.drayman(&["alloc", "signal", "-s", "HUP", &task.alloc]).ok();
    task.await_said("hung up");

    cluster.submit(&shell_job("bare", "service", "exec sleep 600", "", "user = \"nobody\""));
    let bare = id(&cluster.await_allocs("bare", "running", 1)[0]);
    assert_eq!(cluster.drayman(&["alloc", "exec", &bare, "id", "-u"]).ok(), format!("{}\n", exec::NOBODY));
}
