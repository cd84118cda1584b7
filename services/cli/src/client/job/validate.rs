//! `drayman job validate`.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::{Path, PathBuf},
    process::ExitCode,
};

use anyhow::{Context, Result, ensure};
use drayman_jobspec::{Diagnostics, Inputs, Validated};
use serde_json::{Value, json};

use super::{
    file::{self, JobFile},
    variables::Variables,
};
use crate::client::{
    output::{Style, note},
    text::{counted, escaped, table},
};

#[derive(Debug, clap::Args)]
pub struct Validate {
    /// Job files in HCL or JSON, or folders to search for them; `-` is standard input
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<PathBuf>,
    #[command(flatten)]
    variables: Variables,
    /// Print the findings as JSON
    #[arg(long)]
    json: bool,
}

#[derive(Default)]
struct Verdict {
    file: String,
    errors: Vec<String>,
    warnings: Vec<String>,
    /// What the job asks for and does not get, each with the nearest alternative.
    needs: BTreeMap<String, String>,
    /// The errors that are no such need.
    mistakes: Vec<String>,
}

type Checked = Result<Result<Validated, Diagnostics>>;

impl Validate {
    pub fn run(self) -> Result<ExitCode> {
        let (style, inputs) = (Style { json: self.json, verbose: false }, self.variables.read()?.inputs);
        let mut verdicts = Vec::new();
        for path in &self.paths {
            if path.is_dir() {
                let found = job_files(path)?;
                ensure!(!found.is_empty(), "{} holds no job file", escaped(path.display()));
                verdicts.extend(found.iter().map(|path| Verdict::of(path, check_in_folder(path, &inputs))));
            } else {
                let checked = check(path, &inputs);
                tell(path, &checked, style);
                verdicts.push(Verdict::of(path, checked));
            }
        }
        if self.paths.iter().any(|path| path.is_dir()) {
            style.progress(survey(&verdicts));
        }
        style.result(&verdicts.iter().map(Verdict::to_json).collect())?;
        Ok(if verdicts.iter().all(|verdict| verdict.errors.is_empty()) { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    }
}

fn check(path: &Path, inputs: &Inputs) -> Checked {
    let file = JobFile::read(path)?;
    Ok(drayman_jobspec::load_with(&file.name, &file.bytes, inputs).map(|(_, valid)| valid))
}

/// The variables are meant for all the jobs, and a job may be meant to be run from its own folder.
fn check_in_folder(path: &Path, inputs: &Inputs) -> Checked {
    let mut inputs = inputs.clone();
    inputs.lenient = true;
    let from_here = check(path, &inputs)?;
    let Err(errors) = &from_here else { return Ok(from_here) };
    inputs.folder = path.parent().map(Path::to_owned);
    let from_there = check(path, &inputs)?;
    let is_better = from_there.as_ref().err().is_none_or(|fewer| fewer.iter().count() < errors.iter().count());
    Ok(if is_better { from_there } else { from_here })
}

fn tell(path: &Path, checked: &Checked, style: Style) {
    match checked {
        Ok(Ok(valid)) => {
            file::warn(&valid.warnings);
            style.progress(format_args!("{}: job {:?} is valid", escaped(JobFile::name_of(path)), valid.job.id));
        }
        Ok(Err(diagnostics)) => note(format_args!("{diagnostics}\n")),
        Err(error) => note(format_args!("error: {error:#}")),
    }
}

/// In order. Hidden entries and links to folders are passed over.
fn job_files(top: &Path) -> Result<BTreeSet<PathBuf>> {
    let (mut folders, mut found) = (vec![top.to_owned()], BTreeSet::new());
    while let Some(folder) = folders.pop() {
        for entry in fs::read_dir(&folder).with_context(|| format!("cannot read {}", escaped(folder.display())))? {
            let entry = entry?;
            let (path, name) = (entry.path(), entry.file_name().to_string_lossy().to_lowercase());
            if name.starts_with('.') {
                continue;
            } else if entry.file_type()?.is_dir() {
                folders.push(path);
            } else if path.is_file() && is_job(&name, || JobFile::read(&path).ok().map(|file| file.bytes)) {
                found.insert(path);
            }
        }
    }
    Ok(found)
}

/// Variables, volumes and policies have the endings `.hcl` and `.json` too. What cannot be read might be a job.
fn is_job(name: &str, read: impl FnOnce() -> Option<Vec<u8>>) -> bool {
    let holds_job = |bytes: Vec<u8>| {
        // Its ASCII is enough to tell, whatever the encoding.
        let text: String = bytes.into_iter().filter(|byte| (1..0x80).contains(byte)).map(char::from).collect();
        let after_job = text.split(['\n', '\r']).filter_map(|line| line.trim_start().strip_prefix("job"));
        let mut headers =
            after_job.filter(|rest| rest.starts_with([' ', '\t', '"']) && !rest.trim_start().starts_with('='));
        headers.next().is_some() || text.to_ascii_lowercase().contains("\"taskgroups\"")
    };
    let ends = |endings: &[&str]| endings.iter().any(|ending| name.ends_with(ending));
    ends(&[".nomad", ".nomad.hcl"]) || (ends(&[".hcl", ".json", ".job"]) && read().is_none_or(holds_job))
}

impl Verdict {
    fn of(path: &Path, checked: Checked) -> Self {
        let mut verdict = Self { file: path.to_string_lossy().into_owned(), ..Self::default() };
        match checked {
            Ok(Ok(valid)) => verdict.warnings = valid.warnings,
            Ok(Err(diagnostics)) => {
                verdict.errors = diagnostics.messages();
                for found in diagnostics.iter() {
                    let line = found.location.as_ref().map(|at| format!("line {}: ", at.line)).unwrap_or_default();
                    match &found.needs {
                        Some(need) => drop(verdict.needs.insert(need.clone(), found.help.clone().unwrap_or_default())),
                        None => verdict.mistakes.push(line + &found.message),
                    }
                }
            }
            Err(error) => (verdict.errors, verdict.mistakes) = (vec![format!("{error:#}")], vec![format!("{error:#}")]),
        }
        verdict
    }

    fn to_json(&self) -> Value {
        json!({
            "file": self.file, "valid": self.errors.is_empty(), "errors": self.errors, "warnings": self.warnings,
            "needs": self.needs.keys().collect::<Vec<_>>(),
        })
    }

    fn summary(&self) -> String {
        let needs = self.needs.keys().map(String::as_str).collect::<Vec<_>>().join(", ");
        match (self.mistakes.first(), self.warnings.len()) {
            (Some(first), _) if needs.is_empty() => format!("{}, as in {first}", counted(self.mistakes.len(), "error")),
            (Some(_), _) => format!("needs {needs}; and has {}", counted(self.mistakes.len(), "error")),
            _ if !needs.is_empty() => format!("needs {needs}"),
            (None, 0) => "runs as it is".to_owned(),
            (None, warnings) => format!("runs as it is, with {}", counted(warnings, "warning")),
        }
    }
}

/// A line for each file, and then the needs, the most common first.
fn survey(verdicts: &[Verdict]) -> String {
    let mut needs = BTreeMap::new();
    for (need, advice) in verdicts.iter().flat_map(|verdict| &verdict.needs) {
        needs.entry(need).or_insert((0usize, advice)).0 += 1;
    }
    let mut needs: Vec<_> = needs.into_iter().collect();
    needs.sort_by_key(|(_, (files, _))| std::cmp::Reverse(*files));
    let needs = needs.into_iter().map(|(need, (files, advice))| [need.clone(), files.to_string(), advice.clone()]);
    let valid = verdicts.iter().filter(|verdict| verdict.errors.is_empty()).count();
    let hint = if valid < verdicts.len() { "\nFor a file's errors in full: drayman job validate FILE" } else { "" };
    let mut parts = vec![
        table(["File", "Verdict"], verdicts.iter().map(|verdict| [verdict.file.clone(), verdict.summary()]), ""),
        table(["Need", "Files", "What to do"], needs, ""),
        format!("Ready to run: {valid} of {}{hint}", counted(verdicts.len(), "job file")),
    ];
    parts.retain(|part| !part.is_empty());
    parts.join("\n\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_job_is_told_from_the_files_beside_it() {
        let utf16: Vec<_> = "\u{feff}job \"a\" {}".encode_utf16().flat_map(u16::to_le_bytes).collect();
        let cases: [(_, &[u8], _); 8] = [
            ("a.nomad", b"", true),
            ("a.hcl", b"# c\r  job \"a\" {}", true),
            ("a.hcl", "job “a” {}".as_bytes(), true),
            ("a.hcl", &utf16, true),
            ("a.json", br#"{"Job": {"taskGroups": []}}"#, true),
            ("a.vars.hcl", b"job = 1\njob_name = 2", false),
            ("package.json", b"{}", false),
            ("readme.md", b"job \"a\" {}", false),
        ];
        for (name, bytes, expected) in cases {
            assert_eq!(is_job(name, || Some(bytes.to_vec())), expected, "{name}");
        }
    }
}
