use tar::EntryType::{self, Directory, Fifo, Link, Regular, Symlink};

use super::*;

/// The last of each is the content or the target.
fn unpack(subdirectory: &str, entries: &[(EntryType, &str, &str)]) -> (tempfile::TempDir, io::Result<()>) {
    let mut archive = tar::Builder::new(Vec::new());
    for (kind, name, text) in entries {
        let (mut header, content) = (tar::Header::new_gnu(), if *kind == Regular { *text } else { "" });
        header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
        header.as_old_mut().linkname[..text.len()].copy_from_slice(text.as_bytes());
        header.set_entry_type(*kind);
        header.set_size(content.len() as u64);
        header.set_mode(0o4777);
        header.set_cksum();
        archive.append(&header, content.as_bytes()).unwrap();
    }
    let (folder, interest) = (tempfile::tempdir().unwrap(), Interest::default());
    fs::create_dir(folder.path().join("in")).unwrap();
    let mut tree = Tree {
        root: Place::directory(&folder.path().join("in")).unwrap(),
        provenance: Provenance::Download(Owner::default()),
        subdirectory: Path::new(subdirectory).iter().map(OsString::from).collect(),
        entries: interest.allow(8, "count"),
        bytes: interest.allow(10, "size"),
        taken: 0,
    };
    let outcome = read_tar(&archive.into_inner().unwrap()[..], &mut |entry| tree.add(entry));
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1, "something was written outside");
    (folder, outcome)
}

#[test]
fn a_subdirectory_is_taken_with_its_links_and_without_set_id_bits() {
    let entries = [
        (Regular, "README", "no"),
        (Directory, "app-1/", ""),
        (Regular, "/app-1/bin/run", "yes"),
        (Link, "app-1/copy", "app-1/bin/run"),
        (Symlink, "app-1/bin/up", "../copy"),
        (Regular, "app-2/other", "no"),
    ];
    let (folder, outcome) = unpack("app-*", &entries);
    outcome.unwrap();
    let root = folder.path().join("in");
    assert_eq!(fs::read_to_string(root.join("bin/up")).unwrap(), "yes");
    assert_eq!(fs::metadata(root.join("bin/run")).unwrap().mode() & 0o7777, 0o755);
    assert_eq!(fs::read_dir(root).unwrap().count(), 2);
}

#[test]
fn an_archive_stays_in_its_destination_and_within_the_limits() {
    let cases: [(&[_], _); 10] = [
        (&[(Regular, "a/../../out", "x")], "holds `..`"),
        (&[(Symlink, "a", "/")], "may lead out"),
        (&[(Symlink, "d/a", "../..")], "may lead out"),
        (&[(Symlink, "here", "."), (Symlink, "up", "here/..")], "may lead out"),
        (&[(Symlink, "here", "."), (Regular, "here/f", "x")], "is not followed"),
        (&[(Link, "a", "../out")], "holds `..`"),
        (&[(Fifo, "a", "")], "a pipe"),
        (&[(Regular, "a", "123456"), (Link, "b", "a")], "`size` of 10"),
        (&[(Regular, "a", ""); 9], "`count` of 8"),
        (&[(Regular, "1/2/3/4/5/6/7/8/9", "")], "`count` of 8"),
    ];
    for (entries, words) in cases {
        let error = unpack("", entries).1.unwrap_err().to_string();
        assert!(error.contains(words), "{entries:?}: {error}");
    }
}

#[test]
fn each_limit_may_be_reached() {
    unpack("", &[(Regular, "a", "12345"), (Link, "b", "a")]).1.unwrap();
    unpack("", &[(Regular, "a", ""); 8]).1.unwrap();
    let levels = |count| parts_of("d/".repeat(count).as_ref()).map(|parts| parts.len());
    assert_eq!(levels(64).unwrap(), 64);
    assert!(
        [65, 500_000].map(levels).iter().all(|it| it.as_ref().is_err_and(|why| why.to_string().contains("64 levels")))
    );
}

#[test]
fn work_stops_when_nobody_waits_for_it() {
    let mut allowance = Interest::default().allow(0, "none");
    assert!(io::copy(&mut allowance.meter(io::repeat(0)), &mut io::sink()).is_err());
}
