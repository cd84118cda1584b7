use drayman_events::download::Login;

use super::*;

fn keys(id: &str, secret: &str) -> Keys {
    Keys { id: id.to_owned(), secret: secret.to_owned(), token: None }
}

/// From "Signature Calculations for the Authorization Header" in the reference of Amazon's S3.
#[test]
fn the_published_examples_get_their_published_signatures() {
    let keys = keys("AKIAIOSFODNN7EXAMPLE", "wJalrXUtnFEMI/K7MDENG/bPxRfiCYEXAMPLEKEY");
    let sign = |path: &str, query: &str, header: Option<(&str, &str)>| {
        let headers = header.into_iter().chain([("host", "examplebucket.s3.amazonaws.com")]);
        let headers = headers.map(|(name, value)| (name.to_owned(), value.to_owned())).collect();
        let mut request = Request { path: path.to_owned(), query: query.to_owned(), headers };
        request.sign(&keys, "us-east-1", "2013-05-24T00:00:00.5Z".parse().unwrap());
        request.headers["authorization"].clone()
    };
    assert_eq!(
        sign("/test.txt", "", Some(("range", "bytes=0-9"))),
        "AWS4-HMAC-SHA256 Credential=AKIAIOSFODNN7EXAMPLE/20130524/us-east-1/s3/aws4_request, \
         SignedHeaders=host;range;x-amz-content-sha256;x-amz-date, \
         Signature=f0e8bdb87c964420e857bd35b5d6ed310bd44f0170aba48dd91039c6036bdb41"
    );
    let listing = sign("/", "max-keys=2&prefix=J", None);
    assert!(listing.ends_with("=34b48302e7b5fa45bde8084f4b7868a86f0a534bc59db6670ed5711ef69dc6f7"), "{listing}");
}

#[test]
fn a_list_of_objects_counts_only_if_it_is_whole() {
    let page = |body: &str| page_of(&format!("<ListBucketResult><KeyCount>1</KeyCount>{body}</ListBucketResult>\n"));
    let (key, cut) = ("<Contents><Key>a&amp;lt;&#233;&#x20;&b</Key></Contents>", "<IsTruncated>true</IsTruncated>");
    let found = page(&format!("{key}{cut}<NextContinuationToken>t</NextContinuationToken>")).unwrap();
    assert_eq!(found, Page { keys: vec!["a&lt;é &b".to_owned()], next: Some("t".to_owned()) });
    assert!(page(cut).is_err() && page_of(&format!("<ListBucketResult>{key}")).is_err());
}

#[test]
fn the_jobs_keys_come_first_then_the_nodes_variables_then_its_file() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let text = "[default]\naws_access_key_id = d\naws_secret_access_key=s\n[bare]\n[ci]\naws_access_key_id=c\naws_secret_access_key=s";
    std::fs::write(&file, text).unwrap();
    let all = [
        ("AWS_SHARED_CREDENTIALS_FILE", file.path().to_str().unwrap()),
        ("AWS_ACCESS_KEY_ID", "e"),
        ("AWS_SECRET_ACCESS_KEY", "s"),
    ];
    let id = |login: Login, count| {
        let inherited = all.iter().take(count).map(|(name, value)| ((*name).to_owned(), (*value).to_owned())).collect();
        keys::find(&login, &inherited).map(|keys| keys.map(|keys| keys.id).unwrap_or_default())
    };
    let profile = |name: &str| Login::Profile(name.to_owned());
    assert_eq!([0, 1, 3].map(|count| id(Login::Unstated, count).unwrap()), ["", "d", "e"]);
    assert_eq!([Login::Keys(keys("j", "s")), profile("ci")].map(|login| id(login, 3).unwrap()), ["j", "c"]);
    assert!(id(profile("ci"), 0).unwrap_err().contains("`set_environment_variables`"));
    assert!(id(profile("bare"), 3).unwrap_err().contains("no keys for the profile"));
}
