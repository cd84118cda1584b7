//! The languages of one line.

use drayman_events::{
    PressureSignal, Schedule, Span, Timestamp,
    download::{self, Download},
    evictor::Quantity,
    job::{Artifact, ArtifactMode, Periodic},
    version::{Dialect, Requirement},
};
use drayman_filter::Filter;
use drayman_story::When;
use jiff::tz::TimeZone;
use serde_json::json;

use crate::{Target, Verdict, mutate};

/// Each function is given the text, and gives `None` if it was refused. Its samples are a section of one file.
macro_rules! phrases {
    ($($target:ident: $check:ident,)*) => {$(
        pub const $target: Target = Target {
            name: stringify!($check),
            check: |input| $check(&String::from_utf8_lossy(input)).map_or(Verdict::Refused, |()| Verdict::Accepted),
            samples: || section(stringify!($check)),
            mutation: mutate::text,
        };
    )*};
}

phrases! {
    DURATION: duration,
    QUANTITY: quantity,
    VERSION: version,
    CRON: cron,
    FILTER: filter,
    TIME: time,
    ARTIFACT: artifact,
}

/// The night on which Berlin's clocks go back.
const NOW: Timestamp = Timestamp::from_unix_nanos(1_824_942_600_500_000_000);

fn section(name: &str) -> Vec<Vec<u8>> {
    let lines = include_str!("../../samples/phrases.txt").lines().skip_while(|line| *line != format!("[{name}]"));
    super::samples(lines.skip(1).take_while(|line| !line.is_empty()))
}

fn duration(text: &str) -> Option<()> {
    let span: Span = text.parse().ok()?;
    assert_eq!(span.to_string().parse(), Ok(span));
    if let Ok(twice) = text.repeat(2).parse::<Span>() {
        assert_eq!(twice, span + span);
    }
    Some(())
}

fn quantity(text: &str) -> Option<()> {
    let read = |text: &str| {
        let file = json!({"client": {"eviction": {"minimum_reclaim": {"memory.available": text}}}});
        let loaded = drayman_config::load(&[("file".to_owned(), file.to_string().into())]).ok()?;
        Some(loaded.config.client.eviction.minimum_reclaim[&PressureSignal::Memory])
    };
    let quantity = read(text)?;
    let plain = match quantity {
        Quantity::Amount(amount) => amount.to_string(),
        Quantity::Share { millionths, .. } => {
            assert!(quantity.of(u64::MAX - 1) < u64::MAX, "a share is more than the whole");
            format!("{}.{:04}%", millionths / 10_000, millionths % 10_000)
        }
    };
    assert_eq!(read(&plain), Some(quantity));
    Some(())
}

/// A constraint, and after a `|` a version.
fn version(text: &str) -> Option<()> {
    let (constraint, version) = text.split_once('|').unwrap_or((text, "1.2.3"));
    for dialect in [Dialect::Loose, Dialect::Semver] {
        let allows = |constraint: &str| Some(Requirement::parse(constraint, dialect).ok()?.allows(version));
        let each: Option<Vec<_>> = constraint.split(',').map(allows).collect();
        assert_eq!(allows(constraint), each.map(|each| !each.contains(&false)));
        if version == version.trim() && !version.contains(',') && allows(&format!("= {version}")).is_some() {
            let relations = ["=", ">=", "<=", "!=", ">", "<"].map(|sign| allows(&format!("{sign} {version}")));
            assert_eq!(relations, [true, true, true, false, false, false].map(Some), "a version against itself");
        }
    }
    Requirement::parse(constraint, Dialect::Loose).ok().map(drop)
}

/// An expression, and after a `|` a zone.
fn cron(text: &str) -> Option<()> {
    let (cron, zone) = text.split_once('|').unwrap_or((text, "UTC"));
    let periodic =
        Periodic { enabled: true, crons: vec![cron.into()], time_zone: zone.into(), prohibit_overlap: false };
    let schedule = Schedule::new(&periodic).ok()?;
    let last = schedule.last_until(NOW);
    assert!(last.is_none_or(|last| last <= NOW));
    if let Some(next) = schedule.first_after(NOW) {
        assert!(next > NOW);
        assert_eq!(schedule.last_until(next), Some(next), "the two directions disagree");
        assert!(last.is_none_or(|last| schedule.first_after(last) == Some(next)), "a launch is missed");
    }
    Some(())
}

fn filter(text: &str) -> Option<()> {
    let row = json!({
        "ID": "web-é", "Priority": 50, "Load": 0.5, "Stop": false, "Periodic": null, "Tags": ["a", "b=c"],
        "Meta": {"os.name": "debian", "rack": "r7"}, "Groups": [{"Name": "api", "Count": 2}, {"Name": "db", "Count": 1}],
    });
    let admits = |text: &str| text.parse::<Filter>().ok()?.admits(&row).ok();
    let is_admitted = admits(text)?;
    // The negation may be past a limit.
    assert_ne!(admits(&format!("not ({text})")), Some(is_admitted));
    Some(())
}

fn time(text: &str) -> Option<()> {
    if let Ok(time) = text.parse::<Timestamp>() {
        assert_eq!(time.to_string().parse(), Ok(time));
    }
    let read = |text: &str| When::read(text, NOW, &TimeZone::posix("CET-1CEST,M3.5.0,M10.5.0/3").unwrap()).ok();
    let when = read(text)?;
    assert_eq!(read(&when.to_string()), Some(when));
    Some(())
}

/// It is only read. Nothing is fetched.
fn artifact(source: &str) -> Option<()> {
    let artifact = Artifact {
        source: source.to_owned(),
        destination: "local/".to_owned(),
        mode: ArtifactMode::Any,
        options: Default::default(),
        headers: Default::default(),
        insecure: false,
        chown: false,
    };
    assert!(!download::shown(source).contains('?'), "a query may hold a credential");
    let is_submitted = Download::check(&artifact).is_ok();
    let download = Download::read(&artifact).ok()?;
    assert!(is_submitted, "a node would take what the gateway refuses");
    assert!(download.subdirectory.iter().all(|part| part != ".." && !part.contains('/')));
    Some(())
}
