//! Finds and moves the streams' leaders and the active services, so that a fault can be aimed.

use std::{
    io::{BufRead, BufReader, Write},
    net::TcpStream,
    time::Duration,
};

use serde_json::Value;

use super::{HOSTS, Hosts, others};
use crate::{wait_for, wait_until};

const STREAMS: [&str; 2] = ["DRAYMAN", "OBJ_DRAYMAN"];
const ROLES: [&str; 5] = ["recorder", "relay", "scheduler", "heartbeater", "gc"];

impl Hosts {
    /// One request to JetStream. `None` if no answer came.
    fn jetstream(&self, host: &str, subject: &str) -> Option<Value> {
        let patience = Duration::from_secs(2);
        let mut socket = TcpStream::connect_timeout(&self.address(host, 4222), patience).ok()?;
        socket.set_read_timeout(Some(patience)).ok()?;
        let inbox = format!("_INBOX.test.{}", socket.local_addr().ok()?.port());
        write!(socket, "CONNECT {{}}\r\nSUB {inbox} 1\r\nPUB $JS.API.{subject} {inbox} 0\r\n\r\n").ok()?;
        let mut lines = BufReader::new(socket).lines().map_while(Result::ok);
        lines.find(|line| line.starts_with("MSG "))?;
        serde_json::from_str(&lines.next()?).ok()
    }

    /// The stream's leader, if both other replicas are current.
    fn leader_of_whole(&self, stream: &str) -> Option<&'static str> {
        let cluster = self.jetstream(HOSTS[0], &format!("STREAM.INFO.{stream}"))?["cluster"].take();
        let current = cluster["replicas"].as_array()?.iter().filter(|replica| replica["current"] == true).count();
        let leader = cluster["leader"].as_str()?;
        HOSTS.into_iter().find(|host| leader.starts_with(host)).filter(|_| current == 2)
    }

    #[track_caller]
    pub(super) fn await_replicas(&self) {
        for stream in STREAMS {
            wait_for(&format!("three current replicas of {stream}"), || self.leader_of_whole(stream));
        }
    }

    /// Makes `host` the leader of the log and of the archive, and the holder of every role.
    #[track_caller]
    pub fn put_in_charge(&self, host: &str) {
        for stream in STREAMS {
            wait_until(&format!("{host} to lead {stream}"), || match self.leader_of_whole(stream) {
                Some(leader) if leader != host => {
                    self.jetstream(host, &format!("STREAM.LEADER.STEPDOWN.{stream}"));
                    false
                }
                leader => leader.is_some(),
            });
        }
        // Held still, the others cannot win a role, and they are deposed for not answering.
        let pids = |other: &str| ROLES.map(|role| format!("$(cat {other}/server/run/{role}.pid)")).join(" ");
        let signal_others = |signal: &str| {
            others(host)
                .iter()
                .for_each(|other| _ = self.shell(other, &format!("kill -{signal} {}", pids(other))).ok());
        };
        // On a starved machine, standbys take roles back from a holder that answers late.
        wait_until(&format!("{host} to keep the recorder's role"), || {
            signal_others("STOP");
            self.await_health(host, &ROLES, "active");
            signal_others("CONT");
            others(host).iter().all(|other| self.has_health(other, &["recorder"], "standby"))
        });
    }
}
