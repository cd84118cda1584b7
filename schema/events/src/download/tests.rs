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
        ("hg::https://h/r//docs?rev=a%20b", "https://h/r", "docs", "revision: Some(\"a b\")"),
        ("git::ssh://git@h:22/r", "ssh://git@h:22/r", "", "Git"),
    ];
    for (source, address, subdirectory, way) in cases {
        let read = Download::read(&artifact(source, &[])).unwrap();
        let shown = format!("{:?}", read.way);
        assert!(shown.contains(&format!("{address:?}")) && shown.contains(way), "{read:?}");
        assert_eq!(read.subdirectory.join("/"), subdirectory);
    }
}

fn files(source: &str, options: &[(&str, &str)]) -> (Remote, Contents) {
    let Way::Files(remote, contents) = Download::read(&artifact(source, options)).unwrap().way else {
        panic!("{source}")
    };
    (remote, *contents)
}

#[test]
fn each_form_of_a_buckets_address_gives_its_server_bucket_key_and_region() {
    let cases = "
        s3::https://s3.amazonaws.com/b/k => https://s3.amazonaws.com b k us-east-1
        s3::https://s3-eu-west-1.amazonaws.com/b/d/k => https://s3.eu-west-1.amazonaws.com b d/k eu-west-1
        s3.eu-north-1.amazonaws.com/b/a%20k => https://s3.eu-north-1.amazonaws.com b a k eu-north-1
        b.s3.amazonaws.com/k?region=eu-west-2 => https://b.s3.eu-west-2.amazonaws.com b k eu-west-2 virtual
        b.s3-eu-west-1.amazonaws.com/d/k => https://b.s3.eu-west-1.amazonaws.com b d/k eu-west-1 virtual
        s3://s3-logs.s3.us-gov-west-1.amazonaws.com/k => https://s3-logs.s3.us-gov-west-1.amazonaws.com s3-logs k us-gov-west-1 virtual
        a.b.s3.cn-north-1.amazonaws.com.cn/k => https://s3.cn-north-1.amazonaws.com.cn a.b k cn-north-1
        s3::https://b.s3.dualstack.us-west-2.amazonaws.com/k => https://b.s3.dualstack.us-west-2.amazonaws.com b k us-west-2 virtual
        s3::https://bucket.vpce-1.s3.us-west-2.vpce.amazonaws.com/b/k => https://bucket.vpce-1.s3.us-west-2.vpce.amazonaws.com b k us-west-2
        s3::http://127.0.0.1:9000/b/k?region=us-east-2&version=7 => http://127.0.0.1:9000 b k 7 us-east-2
        s3://s3.example.com/b/k => https://s3.example.com b k us-east-1
        gcs::https://www.googleapis.com/storage/v1/b/d/k#12 => https://www.googleapis.com b d/k 12
        www.googleapis.com/storage/v1/b/k => https://www.googleapis.com b k
        gs://b/d/k => https://storage.googleapis.com b d/k";
    for (source, expected) in cases.lines().filter_map(|line| line.trim().split_once(" => ")) {
        let remote = files(source, &[]).0;
        let Object { origin, bucket, key, version } = remote.object().unwrap().clone();
        let mut found: Vec<_> = [origin, bucket, key].into_iter().chain(version).collect();
        if let Remote::S3(_, s3) = remote {
            found.extend([s3.region].into_iter().chain(s3.is_virtual_host.then(|| "virtual".to_owned())));
        }
        assert_eq!(found.join(" "), expected);
    }
}

#[test]
fn a_key_is_an_object_a_prefix_or_whichever_there_is() {
    let extents = ["b", "b/d/", "b/d//e", "b/d", "b/d.zip", "b/d?filename=e"]
        .map(|it| files(&format!("s3://h/{it}"), &[]).1.extent);
    assert_eq!(extents, [Extent::Prefix, Extent::Prefix, Extent::Prefix, Extent::Either, Extent::File, Extent::File]);
}

#[test]
fn keys_make_an_amazon_address_one_of_s3_and_serve_for_a_list_of_checksums_only_on_that_server() {
    let login = |list: &str| {
        let options = [("aws_access_key_id", "i"), ("aws_access_key_secret", "s"), ("checksum", list)];
        match files("https://s3.amazonaws.com/b/k", &options).1.checksum {
            Some(Checksum::Listed(Remote::S3(_, s3))) => s3.login,
            other => panic!("{other:?}"),
        }
    };
    assert_eq!(
        login("file:s3.amazonaws.com/b/SUMS"),
        Login::Keys(Keys { id: "i".into(), secret: "s".into(), token: None })
    );
    assert_eq!(login("file:s3::https://elsewhere/b/SUMS"), Login::Unstated);
}

#[test]
fn other_options_go_into_the_query_in_place_of_their_namesakes() {
    let options = [("v", "1 & 2"), ("archive", "zip")];
    assert_eq!(
        files("https://h/a?v=0&sig=a%2Fb", &options).0,
        Remote::Http("https://h/a?sig=a%2Fb&v=1%20%26%202".into())
    );
    assert_eq!(Download::check(&artifact("https://h/a", &options)), Ok(vec!["v"]));
}

#[test]
fn what_cannot_be_downloaded_is_refused_by_name() {
    let cases: [(_, &[_], _); _] = [
        ("s3::https://h", &[], "names no bucket"),
        ("s3::https://u:p@h/b", &[], "takes no USER:PASSWORD@"),
        ("s3::https://h/b/k", &[("aws_access_key_id", "i")], "need both"),
        ("s3::https://h/b/k", &[("region", "a/b")], "`region` must be"),
        ("s3::https://h/b/d/", &[("checksum", MD5)], "a prefix is a directory"),
        ("gs://b/k", &[("region", "x")], "\"region\" is not supported for a GCS source"),
        ("hg::file:///srv/r", &[], "\"file\" is not supported"),
        ("hg::/srv/r", &[], "must go on with"),
        ("hg::https://h/r", &[("rev", "--config=x")], "`rev` must name"),
        ("smb://h/a", &[], "\"smb\" is not supported"),
        ("git::file:///srv/r", &[], "\"file\" is not supported"),
        ("git::/srv/r", &[], "\"file\" is not supported"),
        ("example.com/a", &[], "must begin with"),
        ("https://h/a", &[("aws_access_key_secret", "x")], "begins with s3::"),
        ("https://h/a", &[("filename", "a/../../b")], "within the destination"),
        ("https://h/a", &[("checksum", "file:git::https://h/r")], "not a repository"),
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
    let mut private =
        artifact("https://secret@h/a?token=secret&archive=zip", &[("sshkey", "secret"), ("key", "secret")]);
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
