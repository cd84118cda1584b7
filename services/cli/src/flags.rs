//! Nomad's flags have one dash (`-detach`), which clap would read as a run of short ones.

use std::ffi::OsString;

use clap::{
    Command,
    error::{ContextKind, ErrorKind},
};

/// Rewrites the long flags of the subcommand in hand, and leaves alone values, everything after `--`, and a command
/// that is to be run elsewhere.
pub fn with_double_dashes(mut root: Command, arguments: impl IntoIterator<Item = OsString>) -> Vec<OsString> {
    root.build();
    let (mut command, mut positionals) = (&root, 0);
    let mut arguments = arguments.into_iter();
    let mut rewritten = Vec::from_iter(arguments.next());
    while let Some(argument) = arguments.next() {
        let text = argument.to_str().unwrap_or_default();
        if text == "--" {
            rewritten.push(argument);
            break;
        }
        let Some(flag) = text.strip_prefix("--").or_else(|| text.strip_prefix('-')) else {
            let is_trailing =
                command.get_positionals().nth(positionals).is_some_and(clap::Arg::is_trailing_var_arg_set);
            (command, positionals) =
                command.find_subcommand(text).map_or((command, positionals + 1), |inner| (inner, 0));
            rewritten.push(argument);
            if is_trailing {
                break;
            }
            continue;
        };
        let (name, value) = flag.split_once('=').map_or((flag, None), |(name, value)| (name, Some(value)));
        let is_named = |known: &&clap::Arg| {
            known.get_long() == Some(name) || known.get_all_aliases().is_some_and(|aliases| aliases.contains(&name))
        };
        let Some(known) = command.get_arguments().find(is_named) else {
            // So that the error names the whole of an unknown flag, and not its first letter.
            let is_flag = |letter| command.get_arguments().any(|known| known.get_short() == Some(letter));
            let is_short = name.chars().all(|letter| is_flag(letter) || letter.is_ascii_digit());
            let is_word = name.len() > 2 && name.starts_with(|first: char| first.is_ascii_alphabetic());
            rewritten.push(if is_word && !is_short { format!("--{flag}").into() } else { argument.clone() });
            let wants_value = |known: &clap::Arg| known.get_action().takes_values() && !known.is_require_equals_set();
            let is_it = |known: &&clap::Arg| known.get_short().is_some_and(|letter| flag.chars().eq([letter]));
            if command.get_arguments().find(is_it).is_some_and(wants_value) {
                rewritten.extend(arguments.next());
            }
            continue;
        };
        match (known.get_action().takes_values(), value) {
            // Go's way to write a switch.
            (false, Some("false")) => {}
            (false, Some("true")) => rewritten.push(format!("--{name}").into()),
            (takes_value, _) => {
                rewritten.push(format!("--{flag}").into());
                if takes_value && value.is_none() {
                    rewritten.extend(arguments.next());
                }
            }
        }
    }
    rewritten.extend(arguments);
    rewritten
}

/// Words the error for a flag that does not exist. Clap would advise passing it as a value, after `--`.
pub fn explain_unknown(root: &Command, arguments: &[OsString], error: &clap::Error) -> Option<String> {
    let flag = error.get(ContextKind::InvalidArg)?.to_string();
    let is_flag = flag.len() > 1 && flag.starts_with('-') && !arguments.iter().any(|argument| argument == "--");
    if error.kind() != ErrorKind::UnknownArgument || !is_flag {
        return None;
    }
    let (mut command, mut path) = (root, root.get_name().to_owned());
    for argument in arguments.iter().skip(1).take_while(|argument| !argument.to_string_lossy().starts_with(&flag)) {
        if let Some(inner) = command.find_subcommand(argument) {
            (command, path) = (inner, format!("{path} {}", inner.get_name()));
        }
    }
    let advice = match error.get(ContextKind::SuggestedArg) {
        Some(similar) => format!("did you mean `{similar}`?"),
        None => format!("`{path} --help` lists its flags"),
    };
    Some(format!("`{path}` has no flag `{}`; {advice}", flag.escape_debug()))
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::*;

    fn rewrite(line: &str) -> String {
        let words = ["drayman"].into_iter().chain(line.split(' ')).map(OsString::from);
        with_double_dashes(crate::Cli::command(), words)[1..].join(" ".as_ref()).into_string().unwrap()
    }

    #[test]
    fn the_flags_of_the_subcommand_gain_a_dash() {
        assert_eq!(rewrite("job run -detach -address=http://a -"), "job run --detach --address=http://a -");
        assert_eq!(rewrite("job stop -purge=true -detach=false web"), "job stop --purge web");
        assert_eq!(rewrite("job status -short web"), "job status --short web");
        assert_eq!(rewrite("node drain -m why -monitr a"), "node drain -m why --monitr a");
        assert_eq!(rewrite("agent -config a.hcl -help"), "agent --config a.hcl --help");
    }

    #[test]
    fn an_unknown_flag_is_named_with_its_command() {
        let explain = |line: &str| {
            let words: Vec<_> = format!("drayman {}", rewrite(line)).split(' ').map(OsString::from).collect();
            let error = crate::Cli::command().try_get_matches_from(&words).unwrap_err();
            explain_unknown(&crate::Cli::command(), &words, &error)
        };
        let expected = "`drayman job run` has no flag `--tint`; `drayman job run --help` lists its flags";
        assert_eq!(explain("job run -tint a=b f").unwrap(), expected);
        let expected = "`drayman job run` has no flag `--detch`; did you mean `--detach`?";
        assert_eq!(explain("job run -detch f").unwrap(), expected);
        assert_eq!(explain("job run f g"), None);
    }

    #[test]
    fn a_command_for_a_task_keeps_its_own_flags() {
        assert_eq!(
            rewrite("alloc exec -e x -t=false ab -task a ls -task -lah"),
            "alloc exec -e x -t=false ab --task a ls -task -lah"
        );
    }

    #[test]
    fn everything_else_is_left_alone() {
        for line in ["alloc logs -f -n 5 ab", "alloc logs -fn5 ab", "job run -- -detach", "job run --token -json a"] {
            assert_eq!(rewrite(line), line);
        }
    }
}
