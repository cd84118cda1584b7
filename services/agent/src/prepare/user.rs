//! Whether a node lets a task run as its `user`, and whose its files are then.

use std::ops::RangeInclusive;

use drayman_config::Users;
use drayman_events::job::{Driver, Task};

use super::site::Owner;
use crate::{
    account::{self, Account},
    core::StartError,
    supervisor::isolation::User,
};

pub async fn check(policy: &Users, task: &Task) -> Result<(), StartError> {
    let (policy, task) = (policy.clone(), task.clone());
    crate::blocking(move || judge(&policy, &task, Account::of(&task)?)).await.map_err(StartError::lasting)
}

fn judge(policy: &Users, task: &Task, account: Option<Account>) -> Result<(), String> {
    let driver = task.driver.name();
    let written = task.user.as_deref().and_then(|user| user.split(':').next());
    let is_root = account.as_ref().map_or(written.and_then(account::id), |it| Some(it.user.uid)) == Some(0);
    let names = [written, account.as_ref().map(|it| it.name.as_str()), is_root.then_some("root")];
    let is_checked = policy.checked_drivers.iter().any(|checked| checked == driver);
    // A container's is filled in later, even from its templates, and may then be anybody.
    if is_checked && !policy.denied.is_empty() && written.is_some_and(|user| user.contains("${")) {
        return Err("`user` cannot hold `${...}` where this node's `user.denylist` holds for its driver".to_owned());
    }
    if is_checked
        && let Some(name) = names.into_iter().flatten().find(|name| policy.denied.iter().any(|denied| denied == name))
    {
        return Err(format!("the user {name:?} is in this node's `user.denylist`"));
    }
    let own = User { uid: rustix::process::geteuid().as_raw(), gid: rustix::process::getegid().as_raw() };
    let (denied, usual) = match task.driver {
        Driver::Exec(_) => (&policy.denied_to_exec, User::nobody()),
        Driver::RawExec(_) => (&policy.denied_to_raw_exec, own),
        Driver::Docker(_) => return Ok(()),
    };
    let (user, groups) = account.map_or((usual, Vec::new()), |account| (account.user, account.groups));
    let has = |ranges: &[RangeInclusive<u32>], id: &u32| ranges.iter().any(|range| range.contains(id));
    if has(&denied.uids, &user.uid) {
        Err(format!("the user ID {} is in `denied_host_uids` of this node's {driver} plugin", user.uid))
    } else if let Some(gid) = groups.iter().chain([&user.gid]).find(|gid| has(&denied.gids, gid)) {
        Err(format!("the group ID {gid} is in `denied_host_gids` of this node's {driver} plugin"))
    } else if own.uid != 0 && user.uid != own.uid && user != usual {
        Err("`user` needs an agent that runs as root".to_owned())
    } else {
        Ok(())
    }
}

/// Who gets an artifact with `chown`. Call it where blocking is allowed.
pub fn owner(task: &Task) -> Result<Owner, String> {
    let of = |user: User| Owner { uid: Some(user.uid), gid: Some(user.gid) };
    let Some(written) = task.user.as_deref() else {
        return Ok(if matches!(task.driver, Driver::Exec(_)) { of(User::nobody()) } else { Owner::default() });
    };
    let (name, group) = written.split_once(':').unwrap_or((written, ""));
    match (&task.driver, account::id(name)) {
        (Driver::Docker(_), Some(uid)) => Ok(Owner { uid: Some(uid), gid: account::id(group) }),
        _ => Ok(of(Account::find(name).map_err(|why| format!("`chown` needs the user's number: {why}"))?.user)),
    }
}

#[cfg(test)]
mod tests {
    use drayman_events::job::{Docker, JobKind};

    use super::*;

    #[test]
    fn a_reference_does_not_get_a_containers_user_past_the_denylist() {
        let job = drayman_state::fixtures::job("web", JobKind::Service, 1);
        let (driver, user) = (Driver::Docker(Docker::default().into()), Some("${NOMAD_META_user}".to_owned()));
        let task = Task { driver, user, ..job.groups[0].tasks[0].clone() };
        let policy = |checked: &str| Users {
            denied: vec!["root".to_owned()],
            checked_drivers: vec![checked.to_owned()],
            denied_to_exec: Default::default(),
            denied_to_raw_exec: Default::default(),
        };
        assert!(judge(&policy("docker"), &task, None).unwrap_err().contains("user.denylist"));
        assert_eq!(judge(&policy("exec"), &task, None), Ok(()));
    }
}
