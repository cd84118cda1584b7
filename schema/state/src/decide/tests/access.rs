use drayman_events::{
    AccessChange, Actor, Command, Garbage, Index, NewToken, RefusalKind, Refused, Rights, Role, SecretHash, Span,
};

use crate::fixtures::{MemoryLog, profile};

/// The types of the events.
fn change(log: &mut MemoryLog, change: AccessChange) -> Result<Vec<&'static str>, Refused> {
    let events = log.submit(Actor::anonymous(), Command::Access(change))?;
    Ok(events.iter().map(|logged| logged.event.name()).collect())
}

fn token(log: &mut MemoryLog, secret: &str) -> NewToken {
    let (name, secret_hash) = ("ops".to_owned(), SecretHash::of(secret));
    NewToken { id: log.id(), name, rights: Rights::Management, global: false, lifetime: None, secret_hash }
}

fn policy(name: &str, rules: &str) -> AccessChange {
    AccessChange::ApplyPolicy { policy: name.into(), description: String::new(), rules: rules.to_owned() }
}

#[test]
fn a_bootstrap_is_allowed_once_and_once_more_for_each_reset() {
    let mut log = MemoryLog::default();
    let [first, second, third] = ["a", "b", "c"].map(|secret| token(&mut log, secret));
    let bootstrap = |token: &NewToken, reset| AccessChange::Bootstrap { token: token.clone(), reset };
    assert_eq!(change(&mut log, bootstrap(&first, None)).unwrap(), ["TokenCreated"]);
    let index = log.state.cluster().bootstrapped.unwrap();
    change(&mut log, AccessChange::DeleteToken(first.id)).unwrap();
    for reset in [None, Some(Index::ZERO), Some(index.next())] {
        let refused = change(&mut log, bootstrap(&second, reset)).unwrap_err();
        assert_eq!(refused.reason, format!("ACL bootstrap already done (reset index: {index})"));
    }
    change(&mut log, bootstrap(&second, Some(index))).unwrap();
    assert!(change(&mut log, bootstrap(&third, Some(index))).is_err());
}

#[test]
fn a_token_needs_its_own_id_and_secret_and_some_rights() {
    let mut log = MemoryLog::default();
    let (known, fresh) = (token(&mut log, "a"), token(&mut log, "b"));
    change(&mut log, AccessChange::CreateToken(known.clone())).unwrap();
    for (bad, expected) in [
        (NewToken { id: known.id, ..fresh.clone() }, "already"),
        (NewToken { secret_hash: known.secret_hash.clone(), ..fresh.clone() }, "already"),
        (NewToken { rights: Rights::Policies([].into()), ..fresh.clone() }, "at least one policy"),
        (NewToken { rights: Rights::Policies(["a b".into()].into()), ..fresh.clone() }, "not a name"),
        (NewToken { name: "n".repeat(300), ..fresh.clone() }, "the token's name"),
    ] {
        let refused = change(&mut log, AccessChange::CreateToken(bad)).unwrap_err();
        assert!(refused.reason.contains(expected), "{refused}");
    }
    let rights = Rights::Policies(["later".into()].into());
    let update = |token| AccessChange::UpdateToken { token, name: "ci".to_owned(), rights: rights.clone() };
    assert_eq!(change(&mut log, update(known.id)).unwrap(), ["TokenUpdated"]);
    assert!(change(&mut log, update(known.id)).unwrap().is_empty());
    let stored = log.state.registers().tokens.get(known.id).unwrap();
    assert_eq!((&stored.rights, &stored.secret_hash), (&rights, &known.secret_hash));
    for missing in [update(fresh.id), AccessChange::DeleteToken(fresh.id)] {
        assert_eq!(change(&mut log, missing).unwrap_err().kind, RefusalKind::NotFound);
    }
}

#[test]
fn a_token_is_garbage_only_once_it_has_expired() {
    let mut log = MemoryLog::default();
    let (lasting, brief) = (token(&mut log, "a"), token(&mut log, "b"));
    let ids = [lasting.id, brief.id];
    change(&mut log, AccessChange::CreateToken(lasting)).unwrap();
    change(&mut log, AccessChange::CreateToken(NewToken { lifetime: Some(Span::from_secs(60)), ..brief })).unwrap();
    for (seconds, expected) in [(30, [false, false]), (30, [false, true])] {
        log.now = log.now + Span::from_secs(seconds);
        let collect = |id| log.submit(log.holder(Role::Gc), Command::Collect(Garbage::Token(id))).is_ok();
        assert_eq!(ids.map(collect), expected);
    }
}

#[test]
fn a_policy_records_only_what_changes() {
    let mut log = MemoryLog::default();
    assert_eq!(change(&mut log, policy("read", "a")).unwrap(), ["PolicyApplied"]);
    assert!(change(&mut log, policy("read", "a")).unwrap().is_empty());
    assert_eq!(change(&mut log, policy("read", "b")).unwrap(), ["PolicyApplied"]);
    let stored = log.state.registers().policies.values().next().unwrap();
    assert!(stored.created.index < stored.modified.index && stored.rules == "b");
    for bad in [policy("", "a"), policy("a/b", "a"), policy("read", &"#".repeat(70_000))] {
        assert_eq!(change(&mut log, bad).unwrap_err().kind, RefusalKind::Invalid);
    }
    assert_eq!(change(&mut log, AccessChange::DeletePolicy("read".into())).unwrap(), ["PolicyDeleted"]);
    assert!(change(&mut log, AccessChange::DeletePolicy("read".into())).unwrap().is_empty());
}

#[test]
fn only_a_caller_of_the_api_may_change_access() {
    let mut log = MemoryLog::default();
    let (node, new) = (log.add_node(profile("a")), token(&mut log, "a"));
    for actor in [Actor::Node(node), Actor::Injection, log.holder(Role::Scheduler)] {
        for change in [AccessChange::CreateToken(new.clone()), policy("anonymous", "a")] {
            assert_eq!(log.submit(actor.clone(), Command::Access(change)).unwrap_err().kind, RefusalKind::Forbidden);
        }
    }
}
