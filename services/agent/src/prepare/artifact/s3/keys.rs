//! Whose credentials a download from S3 uses. No service is asked for any, not even that of the machine's own cloud.

use std::{collections::BTreeMap, fs};

use drayman_events::download::{Keys, Login};

use crate::environment::Variables;

const FILE: &str = "AWS_SHARED_CREDENTIALS_FILE";

/// `None` asks as nobody.
pub fn find(login: &Login, inherited: &Variables) -> Result<Option<Keys>, String> {
    let variable = |name: &str| inherited.get(name).filter(|value| !value.is_empty()).cloned();
    let from_variables = || read(|name| variable(&name.to_ascii_uppercase()));
    let profile = match login {
        Login::Keys(keys) => return Ok(Some(keys.clone())),
        Login::Profile(name) => name.clone(),
        Login::Unstated if from_variables().is_some() || variable(FILE).is_none() => return Ok(from_variables()),
        Login::Unstated => variable("AWS_PROFILE").unwrap_or_else(|| "default".to_owned()),
    };
    let path =
        variable(FILE).ok_or(format!("`aws_profile` needs {FILE} in this node's `set_environment_variables`"))?;
    let text = fs::read_to_string(path).map_err(|error| format!("cannot read this node's {FILE}: {error}"))?;
    let settings = section(&text, &profile);
    match read(|name| settings.get(name).map(|value| (*value).to_owned())) {
        None if *login == Login::Unstated && variable("AWS_PROFILE").is_none() => Ok(None),
        None => Err(format!("this node has no keys for the profile {profile:.64?}")),
        keys => Ok(keys),
    }
}

fn read(setting: impl Fn(&str) -> Option<String>) -> Option<Keys> {
    let (id, secret) = (setting("aws_access_key_id")?, setting("aws_secret_access_key")?);
    Some(Keys { id, secret, token: setting("aws_session_token") })
}

fn section<'t>(text: &'t str, name: &str) -> BTreeMap<&'t str, &'t str> {
    let title = format!("[{name}]");
    let lines = text.lines().map(str::trim).skip_while(|line| *line != title).skip(1);
    let settings = lines.take_while(|line| !line.starts_with('[')).filter_map(|line| line.split_once('='));
    settings.map(|(name, value)| (name.trim(), value.trim())).collect()
}
