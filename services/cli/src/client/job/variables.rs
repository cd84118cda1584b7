//! The values that flags, files and the environment give to a job file's variables.

use std::{collections::BTreeMap, env, path::PathBuf};

use anyhow::{Result, anyhow};
use drayman_jobspec::{Format, Inputs};
use serde_json::{Value, json};

use super::file::{self, JobFile};

#[derive(Debug, clap::Args)]
pub struct Variables {
    /// Set a variable of the job file; without `=`, from the environment variable NAME
    #[arg(long = "var", value_name = "NAME=VALUE")]
    assignments: Vec<String>,
    /// Set variables from a file in HCL or JSON
    #[arg(long = "var-file", value_name = "FILE")]
    variable_files: Vec<PathBuf>,
    /// With false, a value may be given for a variable that the job does not declare
    #[arg(long, value_name = "BOOL", require_equals = true, num_args = 0..=1, default_missing_value = "true")]
    hcl2_strict: Option<bool>,
}

pub struct Given {
    pub inputs: Inputs,
    environment: BTreeMap<String, String>,
    files: Vec<String>,
    flags: BTreeMap<String, String>,
}

impl Variables {
    pub fn read(&self) -> Result<Given> {
        let mut inputs = Inputs::default();
        (inputs.folder, inputs.lenient) = (Some(PathBuf::from(".")), self.hcl2_strict == Some(false));
        let environment: BTreeMap<_, _> = env::vars_os()
            .filter_map(|(name, value)| {
                Some((name.to_str()?.strip_prefix("NOMAD_VAR_")?.to_owned(), value.to_string_lossy().into_owned()))
            })
            .collect();
        environment.iter().for_each(|(name, value)| inputs.set_from_environment(name, value));
        let mut files = Vec::new();
        for path in &self.variable_files {
            let JobFile { name, bytes } = JobFile::read(path)?;
            inputs.set_from_file(&name, &bytes).map_err(|found| anyhow!(found.messages().join("; ")))?;
            files.push(String::from_utf8_lossy(&bytes).into_owned());
        }
        let flags: BTreeMap<_, _> = self.assignments.iter().filter_map(|flag| assignment(flag)).collect();
        flags.iter().for_each(|(name, value)| inputs.set_from_flag(name, value));
        Ok(Given { inputs, environment, files, flags })
    }
}

fn assignment(flag: &str) -> Option<(String, String)> {
    if let Some((name, value)) = flag.split_once('=') {
        return Some((name.to_owned(), value.to_owned()));
    }
    let value = env::var(flag).ok();
    if value.is_none() {
        file::warn(&[format!("--var {flag} sets nothing: it has no `=`, and the environment has no such variable")]);
    }
    Some((flag.to_owned(), value?))
}

impl Given {
    /// What is stored with the job, so that it can be read from its source again.
    pub fn submission(&self, source: &JobFile, format: Format) -> Value {
        let source = String::from_utf8_lossy(&source.bytes);
        // The environment may hold other jobs' secrets, and values that a file overrides.
        let is_used = |name: &str| source.contains(&format!("var.{name}"));
        let counts = |(name, _): &(&String, &String)| is_used(name) && self.inputs.is_from_environment(name);
        let flags: BTreeMap<_, _> = self.environment.iter().filter(counts).chain(&self.flags).collect();
        json!({"Source": source, "Format": format.name(), "VariableFlags": flags, "Variables": self.files.join("\n")})
    }
}
