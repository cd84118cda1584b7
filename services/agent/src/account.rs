//! The node's users.

use std::{fs, process::Command};

use drayman_events::job::{Driver, Task};

use crate::supervisor::isolation::User;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Account {
    pub name: String,
    pub home: String,
    pub user: User,
    /// Besides the user's own.
    pub groups: Vec<u32>,
}

impl Account {
    /// `None` if the task names no user, or one of its image's. Call it where blocking is allowed.
    pub fn of(task: &Task) -> Result<Option<Self>, String> {
        task.user.as_deref().filter(|_| !matches!(task.driver, Driver::Docker(_))).map(Self::find).transpose()
    }

    /// By name or by number.
    pub fn find(wanted: &str) -> Result<Self, String> {
        let read = |path| fs::read_to_string(path).unwrap_or_default();
        // A static program cannot load the modules that know a directory's users.
        let ask = |database| {
            let output = Command::new("getent").args(["--", database, wanted]).output();
            output.map(|output| String::from_utf8_lossy(&output.stdout).into_owned()).unwrap_or_default()
        };
        if let Some(account) = Self::listed(&read("/etc/passwd"), &read("/etc/group"), wanted) {
            return Ok(account);
        }
        let account = Self::listed(&ask("passwd"), "", wanted);
        let account = account.ok_or_else(|| format!("this node has no user {wanted:.100?}"))?;
        let groups = ask("initgroups").split_whitespace().skip(1).filter_map(id).collect();
        Ok(Self { groups, ..account })
    }

    fn listed(passwd: &str, groups: &str, wanted: &str) -> Option<Self> {
        let entry = |field| rows(passwd).find(|row| row.len() >= 6 && row[field] == wanted);
        let row = entry(0).or_else(|| entry(2))?;
        let joined = rows(groups).filter(|group| group.len() >= 4 && group[3].split(',').any(|name| name == row[0]));
        Some(Self {
            name: row[0].to_owned(),
            home: row[5].to_owned(),
            user: User { uid: id(row[2])?, gid: id(row[3])? },
            groups: joined.filter_map(|group| id(group[2])).collect(),
        })
    }
}

fn rows(table: &str) -> impl Iterator<Item = Vec<&str>> {
    table.lines().map(|line| line.split(':').collect())
}

/// To the kernel, the greatest means "as before".
pub fn id(text: &str) -> Option<u32> {
    text.parse().ok().filter(|id| *id != u32::MAX)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_user_is_found_by_name_or_number_with_its_groups() {
        let passwd = "junk\nweb2:x:5:5::/:\nweb:x:33:34::/var/www:/bin/sh\nodd:x:4294967295:1::/:";
        let find = |wanted| Account::listed(passwd, "a:x:7:db,web\nb:x:8:web2", wanted);
        let web =
            Account { name: "web".into(), home: "/var/www".into(), user: User { uid: 33, gid: 34 }, groups: vec![7] };
        assert_eq!(["web", "33", "we", "odd"].map(find), [Some(web.clone()), Some(web), None, None]);
    }
}
