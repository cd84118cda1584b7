use std::{fs, os::unix::fs::PermissionsExt};

use drayman_events::{CredentialKey, NodeId, Span, Timestamp};

use super::*;

fn now() -> Timestamp {
    Timestamp::default() + Span::from_secs(1_800_000_000)
}

fn create(path: &Path) -> anyhow::Result<Folder> {
    Folder::create(path, vec!["a.example".parse()?, "*.b.example".parse()?], DEFAULT_DAYS, now())
}

#[test]
fn credentials_are_private_and_never_overwritten() {
    let place = tempfile::tempdir().unwrap();
    let path = place.path().join("cluster");
    let folder = create(&path).unwrap();
    let mode = |path: &Path| path.metadata().unwrap().permissions().mode() & 0o777;
    assert_eq!(mode(&path), 0o700);
    for file in fs::read_dir(&path).unwrap().map(|entry| entry.unwrap().path()) {
        let text = fs::read_to_string(&file).unwrap();
        let is_secret =
            ["PRIVATE KEY", "SEED", "_seed"].iter().any(|sign| text.contains(sign)) || file.ends_with("variables.key");
        assert_eq!(mode(&file), if is_secret { 0o600 } else { 0o644 }, "{}", file.display());
    }
    assert!(create(&path).unwrap_err().to_string().contains("is not overwritten"));
    assert_eq!(Folder::open(&path).unwrap().ca, folder.ca);
    let seed = fs::read_to_string(path.join("control.creds")).unwrap();
    assert!(!format!("{folder:?}").contains(seed.lines().find(|line| line.starts_with("SU")).unwrap()));
}

#[test]
fn renewed_credentials_keep_their_hosts_and_their_ca() {
    let place = tempfile::tempdir().unwrap();
    let mut folder = create(place.path()).unwrap();
    let (ca, certificate) = (folder.ca.clone(), fs::read(folder.certificate_file()).unwrap());
    folder.renew(vec!["10.0.0.3".parse().unwrap()], 1, now()).unwrap();
    let folder = Folder::open(place.path()).unwrap();
    let covered =
        ["a.example", "x.b.example", "10.0.0.3", "localhost", "b.example"].map(|it| folder.coverage.includes(it));
    assert_eq!(covered, [true, true, true, true, false]);
    assert_eq!((&folder.ca, folder.coverage.expires), (&ca, now() + Span::from_secs(86_400)));
    assert_ne!(fs::read(folder.certificate_file()).unwrap(), certificate);
    assert!(["a:4222", "", "a..b", "a b", "*"].iter().all(|bad| bad.parse::<Host>().is_err()));
}

#[test]
fn a_file_of_credentials_names_its_node_and_damage_is_told() {
    let place = tempfile::tempdir().unwrap();
    let (folder, path, node) = (create(place.path()).unwrap(), place.path().join("node"), NodeId::from(7));
    let file = NodeFile::prepare(&path).unwrap();
    let jwt = folder.authority.sign_node(node, "web-1", &file.key()).unwrap();
    file.write(&jwt, &folder.ca).unwrap();
    let Credentials::Node(read) = Credentials::load(&path).unwrap() else { panic!("not a node's") };
    assert_eq!((read.node, read.name.as_str()), (node, "web-1"));
    assert!(NodeFile::prepare(&path).is_err());

    let text = fs::read_to_string(&path).unwrap();
    let problem = |text: &str| {
        fs::write(&path, text).unwrap();
        format!("{:#}", Credentials::load(&path).unwrap_err())
    };
    assert!(problem("").contains("has no NATS USER JWT"));
    assert!(problem(&text.replace(&jwt, &jwt[..jwt.len() - 9])).contains("the JWT is damaged"));
    assert!(problem(&text.replace(&jwt, &folder.control.jwt)).contains("is for another key"));
    assert!(problem(&text.replace(&folder.ca, "")).contains("has no CA certificate"));
}

#[test]
fn no_enrolment_can_revoke_the_credentials_of_the_control_plane() {
    let (place, other) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    let Folder { authority, control, .. } = create(place.path()).unwrap();
    let (good, account) = (UserKey::generate().public(), authority.account().unwrap());
    let bad: [CredentialKey; 4] = [control.key.public(), "*".into(), "".into(), account.as_str().into()];
    assert!(bad.iter().all(|key| authority.sign_node(7.into(), "a", key).is_err()));
    let jwt = authority.account_jwt(&bad.into_iter().chain([good.clone()]).collect()).unwrap();
    assert_eq!(authority.revoked_in(&jwt).unwrap(), Revoked::from([good]));
    assert!(create(other.path()).unwrap().authority.revoked_in(&jwt).is_err());
}
