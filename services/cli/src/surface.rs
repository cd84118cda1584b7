//! Holds the parser to the commands and flags that have been released.

use clap::{Arg, ArgAction, Command, CommandFactory};
use drayman_harness::surface::Surface;

/// A value of each type. The first stands for all the others.
const SAMPLES: &[(&str, &str)] = &[
    ("text", "any text"),
    ("word", "word"),
    ("level", "debug"),
    ("integer", "1"),
    ("boolean", "true"),
    ("duration", "30s"),
    ("percentage", "50%"),
    ("pair", "a=b"),
    ("address", "127.0.0.1:1"),
    ("id", "0d0e0d0e-0000-4000-8000-000000000000"),
    ("time", "2026-01-01T00:00:00Z"),
];
const MOST_REQUIRED: usize = 8;

fn takes(argument: &Arg, value: &str) -> bool {
    let probe = Arg::new("value").value_parser(argument.get_value_parser().clone());
    Command::new("probe").arg(probe).try_get_matches_from(["probe", value]).is_ok()
}

fn describe_argument(argument: &Arg, place: &str, surface: &mut Surface) {
    let name = match (argument.get_long(), argument.get_short()) {
        (Some(long), _) => format!("--{long}"),
        (None, Some(short)) => format!("-{short}"),
        (None, None) => format!("#{}", argument.get_index().unwrap()),
    };
    let shorts = argument
        .get_long()
        .and(argument.get_short())
        .into_iter()
        .chain(argument.get_all_short_aliases().unwrap_or_default());
    let mut traits: Vec<_> = shorts.map(|short| format!("-{short}")).collect();
    traits.extend(argument.get_all_aliases().unwrap_or_default().iter().map(|alias| format!("--{alias}")));
    traits.extend(argument.get_env().map(|variable| format!("${}", variable.display())));
    if argument.get_num_args().unwrap().min_values() == 0 {
        traits.push("switch".to_owned());
    }
    if argument.get_action().takes_values() {
        let repeats = matches!(argument.get_action(), ArgAction::Append);
        traits.extend(repeats.then(|| "repeats".to_owned()));
        traits.extend(argument.get_value_delimiter().map(|delimiter| format!("list{delimiter}")));
        traits.extend(argument.get_default_values().iter().map(|value| format!("default={}", value.display())));
        traits.extend(argument.get_possible_values().iter().map(|value| format!("={}", value.get_name())));
        let is_text = takes(argument, SAMPLES[0].1);
        for (kind, _) in SAMPLES.iter().filter(|(_, value)| takes(argument, value)) {
            traits.push((*kind).to_owned());
            if is_text && *kind != SAMPLES[0].0 {
                surface.imply(place, format!("{name}:{kind}"));
            }
        }
    }
    traits.iter().for_each(|one| surface.add(place, format!("{name}:{one}")));
    surface.add(place, &name);
    if !traits.is_empty() {
        surface.imply(place, &name);
    }
}

fn describe(command: &Command, place: &str, surface: &mut Surface) {
    // One more that is required breaks a script as one that is gone does.
    let required = command.get_arguments().filter(|argument| argument.is_required_set()).count();
    surface.add(place, format!("requires-at-most:{required}"));
    (required + 1..MOST_REQUIRED).for_each(|more| surface.imply(place, format!("requires-at-most:{more}")));
    command.get_all_aliases().for_each(|alias| surface.add(place, format!("alias:{alias}")));
    command.get_arguments().for_each(|argument| describe_argument(argument, place, surface));
    for inner in command.get_subcommands().filter(|inner| inner.get_name() != "help") {
        describe(inner, &format!("{place} {}", inner.get_name()), surface);
    }
}

fn surface_of(mut root: Command) -> Surface {
    let mut surface = Surface::default();
    root.build();
    describe(&root, "drayman", &mut surface);
    surface
}

#[test]
fn the_surface_keeps_every_released_command_and_flag() {
    surface_of(crate::Cli::command()).hold_to("commands.txt");
}

#[test]
fn each_change_that_would_break_a_script_is_caught() {
    let recorded = Surface::recorded("commands.txt");
    let lost = |path: [&'static str; 2], change: &dyn Fn(Command) -> Command| {
        let changed = crate::Cli::command().mut_subcommand(path[0], |outer| match path[1] {
            "" => change(outer),
            inner => outer.mut_subcommand(inner, change),
        });
        surface_of(changed).lost_since(&recorded).join("\n")
    };
    let flag = |path, id: &'static str, change: fn(Arg) -> Arg| lost(path, &|command| command.mut_arg(id, change));

    assert!(lost(["job", "stop"], &|command| command.name("halt")).starts_with("drayman job stop = "));
    assert_eq!(flag(["job", "stop"], "purge", |it| it.long("forget")), "drayman job stop = --purge:switch");
    assert_eq!(flag(["alloc", "logs"], "follow", |it| it.short(None)), "drayman alloc logs = --follow:-f");
    assert_eq!(flag(["relay", ""], "nats", |it| it.env(None)), "drayman relay = --nats:$DRAYMAN_NATS");
    assert_eq!(flag(["log", ""], "from", |it| it.alias(None)), "drayman log = --from:--since");
    let number = |it: Arg| it.value_parser(clap::value_parser!(u8));
    assert_eq!(flag(["job", "stop"], "token", number), "drayman job stop = --token:text");
    assert_eq!(flag(["job", "stop"], "token", |it| it.required(true)), "drayman job stop = requires-at-most:1");
}
