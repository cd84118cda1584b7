use anyhow::{Result, bail};
use clap::builder::NonEmptyStringValueParser;
use drayman_events::{Span, Timestamp, TokenId};
use serde_json::{Value, json};
use ureq::http::Method;

use super::policy;
use crate::client::{
    api::{Api, Connection, Route},
    model::{self, Policy, Token},
    output::{self, Style, note},
    text::{fields, now, table},
};

#[derive(Debug, clap::Subcommand)]
pub enum Command {
    /// Make a token, and show its secret
    Create {
        #[command(flatten)]
        terms: Terms,
        /// Let it expire after this long, such as 8h [default: never]
        #[arg(long, value_name = "DURATION", value_parser = lifetime)]
        ttl: Option<Span>,
        #[command(flatten)]
        common: Common,
    },
    /// List the tokens
    List {
        #[command(flatten)]
        common: Common,
    },
    /// Describe a token
    Info {
        /// Its accessor ID, or the start of it
        #[arg(value_parser = NonEmptyStringValueParser::new())]
        accessor: String,
        #[command(flatten)]
        common: Common,
    },
    /// Describe the token in use
    #[command(name = "self")]
    Own {
        #[command(flatten)]
        common: Common,
    },
    /// Change what is given of a token's name, type and policies
    Update {
        /// Its accessor ID, or the start of it
        #[arg(value_parser = NonEmptyStringValueParser::new())]
        accessor: String,
        #[command(flatten)]
        terms: Terms,
        #[command(flatten)]
        common: Common,
    },
    /// Delete a token, which ends its requests and streams
    Delete {
        /// Its accessor ID, or the start of it
        #[arg(value_parser = NonEmptyStringValueParser::new())]
        accessor: String,
        #[command(flatten)]
        common: Common,
    },
}

#[derive(Debug, clap::Args)]
pub struct Terms {
    /// What the audit calls its holder
    #[arg(long)]
    name: Option<String>,
    /// A management token may do everything [default for a new one: client]
    #[arg(long = "type", value_name = "TYPE", value_parser = ["client", "management"])]
    kind: Option<String>,
    /// A policy of a client token; may repeat, and replaces those it had
    #[arg(long = "policy", value_name = "NAME", value_parser = NonEmptyStringValueParser::new())]
    policies: Vec<String>,
}

#[derive(Debug, clap::Args)]
pub struct Common {
    #[command(flatten)]
    style: Style,
    #[command(flatten)]
    connection: Connection,
}

/// To the API, zero means for ever.
fn lifetime(text: &str) -> Result<Span> {
    match text.parse()? {
        Span::ZERO => bail!("leave it out for a token that never expires"),
        span => Ok(span),
    }
}

fn route(accessor: &str) -> Route {
    Route::to(&["acl", "token", accessor])
}

impl Command {
    pub fn run(self) -> Result<()> {
        match self {
            Self::Create { terms, ttl, common: Common { style, connection } } => {
                let api = connection.open()?;
                let mut body = terms.over(Token { kind: "client".to_owned(), ..Token::default() }, &api)?;
                body["ExpirationTTL"] = json!(ttl.map(|ttl| ttl.to_string()));
                show_new(api.write_json(Method::PUT, Route::to(&["acl", "token"]), Some(&body))?, style)
            }
            Self::List { common: Common { style, connection } } => {
                list(connection.open()?.json(Route::to(&["acl", "tokens"]))?, style)
            }
            Self::Info { accessor, common: Common { style, connection } } => {
                let api = connection.open()?;
                show(api.json(route(&resolve(&api, &accessor)?))?, style)
            }
            Self::Own { common: Common { style, connection } } => show(connection.open()?.json(route("self"))?, style),
            Self::Update { accessor, terms, common: Common { style, connection } } => {
                if terms.name.is_none() && terms.kind.is_none() && terms.policies.is_empty() {
                    bail!("say what to change, with --name, --type or --policy");
                }
                let api = connection.open()?;
                let id = resolve(&api, &accessor)?;
                let body = terms.over(api.get(route(&id))?, &api)?;
                show(api.write_json(Method::PUT, route(&id), Some(&body))?, style)
            }
            Self::Delete { accessor, common: Common { style, connection } } => {
                let api = connection.open()?;
                let id = resolve(&api, &accessor)?;
                let before = api.json(route(&id))?;
                api.send(Method::DELETE, route(&id), None)?;
                if style.json { output::json(&before) } else { output::line(format_args!("Token {id} deleted")) }
            }
        }
    }
}

impl Terms {
    /// The body of a request for `base` with these changes.
    fn over(self, base: Token, api: &Api) -> Result<Value> {
        for name in &self.policies {
            if api.find::<Policy>(policy::route(name))?.is_none() {
                note(format_args!("warning: no policy is named {name:?}, so it grants nothing until it is applied"));
            }
        }
        let kind = self.kind.unwrap_or(base.kind);
        let policies = if self.policies.is_empty() && kind == "client" { base.policies } else { self.policies };
        Ok(json!({"Name": self.name.unwrap_or(base.name), "Type": kind, "Policies": policies}))
    }
}

/// A whole ID is taken as it is, since a client token may read itself but list nothing.
fn resolve(api: &Api, typed: &str) -> Result<String> {
    if typed.parse::<TokenId>().is_ok() {
        return Ok(typed.to_owned());
    }
    match api.get::<Vec<Token>>(Route::to(&["acl", "tokens"]).with("prefix", typed))?.as_slice() {
        [] => bail!("no token's accessor ID starts with {typed:?}; `drayman acl token list` shows them"),
        [only] => Ok(only.accessor_id.clone()),
        several => bail!("{typed:?} starts the accessor IDs of {} tokens; give more of it", several.len()),
    }
}

fn expiry(token: &Token, style: Style, now: Timestamp) -> String {
    match token.expiration_time {
        None => "never".to_owned(),
        Some(end) if end <= now => format!("{} (expired)", style.time(end.unix_nanos(), now)),
        Some(end) => style.time(end.unix_nanos(), now),
    }
}

fn list(answer: Value, style: Style) -> Result<()> {
    if style.json {
        return output::json(&answer);
    }
    let (mut tokens, now) = (model::read::<Vec<Token>>(answer)?, now());
    tokens.sort_by_key(|token| token.create_time);
    let rows = tokens.into_iter().map(|token| {
        let expires = expiry(&token, style, now);
        [style.id(&token.accessor_id), token.name, token.kind, token.policies.join(", "), expires]
    });
    output::line(table(["Accessor ID", "Name", "Type", "Policies", "Expires"], rows, "No tokens"))
}

fn show(answer: Value, style: Style) -> Result<()> {
    if style.json {
        return output::json(&answer);
    }
    let (token, now) = (model::read::<Token>(answer)?, now());
    let expires = expiry(&token, style, now);
    output::line(fields([
        ("Accessor ID", token.accessor_id),
        ("Secret ID", token.secret_id),
        ("Name", token.name),
        ("Type", token.kind),
        ("Policies", token.policies.join(", ")),
        ("Created", style.time(token.create_time.unix_nanos(), now)),
        ("Expires", expires),
    ]))
}

pub fn show_new(answer: Value, style: Style) -> Result<()> {
    show(answer, style)?;
    if !style.json {
        note("Keep the secret: the cluster stores only its hash. To use it, set DRAYMAN_TOKEN.");
    }
    Ok(())
}
