//! `drayman scaling`.

use anyhow::{Result, bail};

use super::{
    api::{Connection, Route},
    model::{self, ScalingPolicy},
    output::{self, Style},
    text::{fields, table},
};

#[derive(Debug, clap::Subcommand)]
pub enum Command {
    /// Inspect the `scaling` blocks of groups
    #[command(subcommand)]
    Policy(Policy),
}

#[derive(Debug, clap::Subcommand)]
pub enum Policy {
    /// List scaling policies
    List {
        /// Only those of this job
        #[arg(long)]
        job: Option<String>,
        #[command(flatten)]
        style: Style,
        #[command(flatten)]
        connection: Connection,
    },
    /// Describe a scaling policy
    Info {
        /// Its ID, or a prefix of it
        policy: String,
        #[command(flatten)]
        style: Style,
        #[command(flatten)]
        connection: Connection,
    },
}

impl Command {
    pub fn run(self) -> Result<()> {
        let (Self::Policy(command), route) = (self, Route::to(&["scaling", "policies"]));
        let target = |policy: &ScalingPolicy, key: &str| policy.target.get(key).cloned().unwrap_or_default();
        match command {
            Policy::List { job, style, connection } => {
                let answer = connection.open()?.json(route.with_some("job", job))?;
                if style.json {
                    return output::json(&answer);
                }
                let policies: Vec<ScalingPolicy> = model::read(answer)?;
                let rows = policies
                    .iter()
                    .map(|it| [style.id(&it.id), target(it, "Job"), target(it, "Group"), it.enabled.to_string()]);
                output::line(table(["ID", "Job", "Group", "Enabled"], rows, "No scaling policies"))
            }
            Policy::Info { policy: typed, style, connection } => {
                let api = connection.open()?;
                let answer = match &api.get::<Vec<ScalingPolicy>>(route.with("prefix", &typed))?[..] {
                    [one] => api.json(Route::to(&["scaling", "policy", &one.id]))?,
                    [] => bail!("no scaling policy's ID starts with {typed:?}"),
                    _ => bail!("the IDs of several scaling policies start with {typed:?}"),
                };
                if style.json {
                    return output::json(&answer);
                }
                let policy: ScalingPolicy = model::read(answer)?;
                output::line(fields([
                    ("ID", policy.id.clone()),
                    ("Job", target(&policy, "Job")),
                    ("Group", target(&policy, "Group")),
                    ("Enabled", policy.enabled.to_string()),
                    ("Min", policy.min.to_string()),
                    ("Max", policy.max.to_string()),
                    ("Policy", serde_json::to_string(&policy.policy)?),
                ]))
            }
        }
    }
}
