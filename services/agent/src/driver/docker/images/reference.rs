//! An image's name.

use std::fmt;

pub const DOCKER_HUB: &str = "docker.io";

/// It is shown as an engine lists it: with a tag or a digest, and without Docker Hub's prefixes.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Reference {
    pub registry: String,
    pub repository: String,
    /// A digest has a colon, and a tag has none.
    pub version: String,
}

impl Reference {
    /// The name becomes part of a request's path, so it is checked here and not left to the engine.
    pub fn parse(text: &str) -> Result<Self, String> {
        let name = text.strip_prefix("https://").unwrap_or(text);
        let (name, digest) = name.split_once('@').map_or((name, None), |(name, digest)| (name, Some(digest)));
        let (name, tag) = name.rsplit_once(':').filter(|(_, tag)| !tag.contains('/')).unwrap_or((name, "latest"));
        let is_host = |first: &str| first.contains(['.', ':']) || first == "localhost";
        let (host, path) = name.split_once('/').filter(|(first, _)| is_host(first)).unwrap_or((DOCKER_HUB, name));

        let is_word = |word: &str, marks: &str| {
            word.starts_with(|first: char| first.is_ascii_alphanumeric() || "_[".contains(first))
                && word.chars().all(|letter| letter.is_ascii_alphanumeric() || marks.contains(letter))
        };
        let is_valid = is_word(host, ".-:[]")
            && path.split('/').all(|part| is_word(part, "._-") && part == part.to_ascii_lowercase())
            && is_word(tag, "._-")
            && digest.is_none_or(|digest| is_word(digest, ":") && digest.contains(':'));
        if !is_valid {
            return Err(format!("the image {text:?} is not [REGISTRY/]NAME[:TAG][@DIGEST], with NAME in lower case"));
        }
        let registry = registry_of(host).to_owned();
        let repository = match registry == DOCKER_HUB {
            true => path.strip_prefix("library/").filter(|rest| !rest.contains('/')).unwrap_or(path).to_owned(),
            false => name.to_owned(),
        };
        Ok(Self { registry, repository, version: digest.unwrap_or(tag).to_owned() })
    }

    pub fn is_latest(&self) -> bool {
        self.version == "latest"
    }
}

impl fmt::Display for Reference {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}{}{}", self.repository, if self.version.contains(':') { '@' } else { ':' }, self.version)
    }
}

/// The registry that a host or a URL means.
pub fn registry_of(address: &str) -> &str {
    let address = address.split_once("://").map_or(address, |(_, rest)| rest);
    match address.split('/').next().unwrap_or(address) {
        "index.docker.io" => DOCKER_HUB,
        host => host,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_is_spelled_as_the_engine_lists_it() {
        for (written, registry, listed) in [
            ("redis", "docker.io", "redis:latest"),
            ("index.docker.io/library/redis:7", "docker.io", "redis:7"),
            ("team/app:V1", "docker.io", "team/app:V1"),
            ("https://localhost:5000/a/b", "localhost:5000", "localhost:5000/a/b:latest"),
            ("example.com/app:1@sha256:ab12", "example.com", "example.com/app@sha256:ab12"),
        ] {
            let reference = Reference::parse(written).unwrap();
            assert_eq!((&*reference.registry, &*reference.to_string()), (registry, listed));
        }
    }

    #[test]
    fn a_name_that_could_change_a_request_is_refused() {
        for name in ["", "../containers/x", "a/../b", "a?force=1", "a#b", "a:", "a@b", "a b", "Redis", "a//b", "a:1%2f"]
        {
            assert!(Reference::parse(name).is_err(), "{name}");
        }
    }
}
