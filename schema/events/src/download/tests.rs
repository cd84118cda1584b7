use super::*;

const MD5: &str = "5d41402abc4b2a76b9719d911017c592";

fn artifact(source: &str, options: &[(&str, &str)]) -> Artifact {
    Artifact {
        source: source.to_owned(),
        destination: "local/".to_owned(),
        mode: ArtifactMode::Any,
        options: options.iter().map(|(name, value)| ((*name).to_owned(), (*value).to_owned())).collect(),
        headers: BTreeMap::new(),
        insecure: false,
        chown: false,
    }
}

#[test]
fn a_source_is_taken_apart_into_its_address_subdirectory_and_way() {
    let cases = [
        ("https://h/a.tgz//x/y?sig=a%2Fb&checksum=", "https://h/a.tgz?sig=a%2Fb", "x/y", "Tar(Some(Gzip))"),
        ("http::http://[::1]:8/get?archive=zip", "http://[::1]:8/get", "", "Zip"),
        ("https://h/a%20b.zip?archive=false", "https://h/a%20b.zip", "", "Single(None), remote_name: \"a b.zip\""),
        ("github.com/o/r/docs?ref=v1&depth=1", "https://github.com/o/r.git", "docs", "Some(\"v1\"), depth: Some(1)"),
        ("git::github.com/o/r.git//docs", "https://github.com/o/r.git", "docs", "Git"),
        ("gitlab.com/o/team/r//docs", "https://gitlab.com/o/team/r.git", "docs", "Git"),
        ("git@h:o/r.git//docs?sshkey=a+b%3D", "git@h:o/r.git", "docs", "a+b="),
        ("git::ssh://git@h:22/r", "ssh://git@h:22/r", "", "Git"),
    ];
    for (source, address, subdirectory, way) in cases {
        let read = Download::read(&artifact(source, &[])).unwrap();
        assert_eq!((&*read.address, &*read.subdirectory.join("/")), (address, subdirectory));
        assert!(format!("{:?}", read.way).contains(way), "{read:?}");
    }
}

#[test]
fn what_cannot_be_downloaded_is_refused_by_name() {
    let cases: [(_, &[_], _); 14] = [
        ("s3::https://h/b", &[], "\"s3\" is not supported"),
        ("b.s3-eu-west-1.amazonaws.com/k", &[], "\"s3\" is not supported"),
        ("gcs::https://h/b", &[], "\"gcs\" is not supported"),
        ("hg::https://h/b", &[], "\"hg\" is not supported"),
        ("git::file:///srv/r", &[], "\"file\" is not supported"),
        ("git::/srv/r", &[], "\"file\" is not supported"),
        ("example.com/a", &[], "must begin with"),
        ("https://h/a", &[("region", "x")], "\"region\" is not supported"),
        ("${meta.a}", &[("region", "x")], "\"region\" is not supported"),
        ("git::https://h/r?checksum=a", &[], "\"checksum\" is not supported for a git source"),
        ("git::https://h/r", &[("ref", "--all")], "`ref` must name"),
        ("https://h/a", &[("checksum", &format!("sha1:{MD5}"))], "sha1: with 40"),
        ("https://h/a.zip//../b", &[], "must not hold `..`"),
        ("https://h/", &[], "names no file"),
    ];
    for (source, options, words) in cases {
        let problem = Download::check(&artifact(source, options)).unwrap_err();
        assert!(problem.contains(words), "{source}: {problem}");
    }
}

#[test]
fn a_checksum_that_is_never_filled_in_is_not_skipped() {
    let artifact = artifact("https://h/a", &[("checksum", "${NOMAD_META_sum}")]);
    assert!(Download::check(&artifact).is_ok() && Download::read(&artifact).is_err());
}

#[test]
fn a_list_of_checksums_is_read_in_each_form() {
    let other = "0".repeat(32);
    for list in [format!("{other}  old/a\n{MD5} *a\n"), format!("MD5 (b) = {other}\nMD5 (a) = {MD5}"), MD5.to_owned()] {
        assert_eq!(Digest::listed(&list, "a"), Some(Digest { algorithm: Algorithm::Md5, hex: MD5.to_owned() }));
    }
    assert_eq!(Digest::listed(&format!("{MD5}  ba"), "a"), None);
}

#[test]
fn credentials_are_neither_shown_nor_left_in_events() {
    assert_eq!(shown("git::https://u:se@cr@h:8/a@v1?token=secret"), "git::https://h:8/a@v1");
    assert_eq!(shown("https://u:se/cret@h/a"), "https://h/a");
    let mut private = artifact("https://secret@h/a?token=secret&archive=zip", &[("sshkey", "secret")]);
    private.headers.insert("X-Key".to_owned(), "secret".to_owned());
    assert!(private.redact() && !format!("{private:?}").contains("secret") && private.source.ends_with("archive=zip"));
    assert!(!artifact("https://h:8/a@v1", &[("checksum", MD5)]).redact());
}

#[test]
fn the_destination_names_a_file_whose_source_does_not() {
    let mode = |source| {
        Download::read(&Artifact { destination: "local/a.html".into(), ..artifact(source, &[]) }).unwrap().mode
    };
    assert_eq!((mode("https://h"), mode("https://h/b.html")), (ArtifactMode::File, ArtifactMode::Any));
}
