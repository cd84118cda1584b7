use drayman_events::{RefusalKind, Refused, Role, codec, record::MAX_ENTRY_BYTES};
use drayman_state::fixtures::MemoryLog;

use super::*;

fn settings(source: DiscoverySource) -> Option<Discovery> {
    let (interval, timeout) = (Span::from_secs(5), Span::from_secs(10));
    Some(Discovery { source, interval, timeout, drain_deadline: Span::from_secs(60) })
}

fn command_source() -> Discoverer {
    let args = vec!["--token=hunter2".to_owned()];
    Discoverer::new(settings(DiscoverySource::Command { command: "inventory".to_owned(), args }))
}

fn listing(names: &str) -> Listing {
    Listing::new(names.split_whitespace().map(str::to_owned)).unwrap()
}

fn offer(discoverer: &mut Discoverer, log: &MemoryLog, names: &str) -> Option<Command> {
    discoverer.fetched(listing(names), Span::ZERO);
    discoverer.take_command(&log.state, Span::ZERO)
}

fn record(discoverer: &mut Discoverer, log: &mut MemoryLog, command: Option<Command>) {
    log.must(log.holder(Role::Heartbeater), command.expect("a command"));
    discoverer.answered(&[Answer { index: log.state.index(), refused: None }]);
}

#[test]
fn a_list_is_recorded_once_and_not_asked_for_while_the_state_lags() {
    let (mut discoverer, mut log, lagging) = (command_source(), MemoryLog::default(), MemoryLog::default());
    let command = offer(&mut discoverer, &log, "a b");
    assert_eq!(offer(&mut discoverer, &log, "a b"), None);
    record(&mut discoverer, &mut log, command);
    assert_eq!(offer(&mut discoverer, &lagging, "a b"), None);
    assert_eq!(offer(&mut discoverer, &log, "b a"), None);
    assert!(offer(&mut discoverer, &log, "a").is_some());
}

#[test]
fn a_file_must_say_the_same_twice_in_a_row() {
    let (mut discoverer, log) = (Discoverer::new(settings(DiscoverySource::File("n".into()))), MemoryLog::default());
    assert_eq!(offer(&mut discoverer, &log, "a"), None);
    assert_eq!(offer(&mut discoverer, &log, "a b"), None);
    discoverer.fetch_failed(FailureKind::Unavailable);
    assert_eq!(offer(&mut discoverer, &log, "a b"), None);
    assert!(offer(&mut discoverer, &log, "a b").is_some());
}

#[test]
fn a_result_that_is_old_or_was_followed_by_a_failure_or_was_given_up_is_not_sent() {
    let (mut discoverer, log) = (command_source(), MemoryLog::default());
    discoverer.fetched(listing("a"), Span::ZERO);
    assert_eq!(discoverer.take_command(&log.state, Span::from_secs(16)), None);

    discoverer.fetched(listing("a"), Span::ZERO);
    discoverer.fetch_failed(FailureKind::Failed);
    assert_eq!(discoverer.take_command(&log.state, Span::ZERO), None);

    assert!(offer(&mut discoverer, &log, "a").is_some());
    discoverer.unanswered();
    assert_eq!(discoverer.take_command(&log.state, Span::ZERO), None);
    assert!(offer(&mut discoverer, &log, "a").is_some());
}

#[test]
fn a_refused_list_is_not_sent_again() {
    let (mut discoverer, log) = (command_source(), MemoryLog::default());
    assert!(offer(&mut discoverer, &log, "a").is_some());
    let refused = Some(Refused { kind: RefusalKind::Invalid, reason: "too large".to_owned() });
    discoverer.answered(&[Answer { index: log.state.index(), refused }]);
    assert_eq!(offer(&mut discoverer, &log, "a"), None);
    assert!(offer(&mut discoverer, &log, "b").is_some());
}

#[test]
fn each_kind_of_failure_is_news_once_until_a_fetch_works() {
    use FailureKind::{Failed, TimedOut};
    let mut discoverer = command_source();
    let news = [Failed, TimedOut, Failed, TimedOut].map(|kind| discoverer.fetch_failed(kind));
    assert_eq!(news, [true, true, false, false]);
    assert!(discoverer.fetched(listing("a"), Span::ZERO));
    assert!(discoverer.fetch_failed(Failed));
}

#[test]
fn discovery_is_stopped_only_if_the_log_has_a_source() {
    let (mut without, mut with, mut log) = (Discoverer::new(None), command_source(), MemoryLog::default());
    assert_eq!(without.take_command(&log.state, Span::ZERO), None);
    let command = offer(&mut with, &log, "a");
    record(&mut with, &mut log, command);
    let command = without.take_command(&log.state, Span::ZERO);
    assert_eq!(command, Some(Command::StopDiscovery));
    record(&mut without, &mut log, command);
    assert_eq!(without.take_command(&log.state, Span::ZERO), None);
}

#[test]
fn the_recorded_source_holds_no_secret() {
    let endpoints = vec!["http://root:hunter2@etcd:2379".to_owned()];
    assert_eq!(describe(&DiscoverySource::Etcd { endpoints, prefix: "/nodes/".to_owned() }), "etcd prefix /nodes/");
    assert_eq!(describe(&command_source().settings.unwrap().source), "command inventory");
}

#[test]
fn lines_and_json_are_read_alike() {
    let lines = "\u{feff}# the fleet\r\n a \r\n\r\nb#2\t# spare\r\na";
    for text in [lines, "\u{feff} [\"a\",\r\n \"b#2\"]\r\n"] {
        assert_eq!(Listing::parse(text.as_bytes()), Ok(listing("a b#2")));
    }
    assert_eq!(Listing::parse(b""), Ok(listing("")));
}

#[test]
fn one_bad_name_fails_the_whole_list() {
    let long = "x".repeat(256);
    let texts: [&[u8]; 7] =
        [b"[\"a\", \"b", b"{\"error\": 1}", b"[1]", b"[\"\"]", b"a\n\0\0\0", b"a\n\xff", long.as_bytes()];
    for text in texts {
        assert_eq!(Listing::parse(text).unwrap_err().kind, FailureKind::Malformed, "{text:?}");
    }
}

#[test]
fn a_name_and_a_text_may_reach_their_limits() {
    let read = |start: &str, bytes| Listing::parse(format!("{start}{}", "x".repeat(bytes - start.len())).as_bytes());
    for (start, most, words) in [("", 255, "255 bytes"), ("#", 4 << 20, "4 MiB")] {
        assert!(read(start, most).is_ok());
        assert!([most + 1, 16 * most].iter().all(|bytes| read(start, *bytes).unwrap_err().reason.contains(words)));
    }
}

#[test]
fn the_largest_list_can_replace_another_in_one_record() {
    let names = |first: char, count: usize, width: usize| (0..count).map(move |n| format!("{first}{n:width$}"));
    assert_eq!(Listing::new(names('a', MAX_NAMES + 1, 5)).unwrap_err().kind, FailureKind::TooLarge);
    assert_eq!(Listing::new(names('a', MAX_NAMES, 36)).unwrap_err().kind, FailureKind::TooLarge);
    let (mut discoverer, mut log) = (command_source(), MemoryLog::default());
    for first in ['a', 'b'] {
        discoverer.fetched(Listing::new(names(first, MAX_NAMES, 35)).unwrap(), Span::ZERO);
        let command = discoverer.take_command(&log.state, Span::ZERO);
        record(&mut discoverer, &mut log, command);
    }
    let drayman_events::Event::DiscoveryChanged(event) = &log.events().last().unwrap().event else { panic!() };
    assert!((700_000..MAX_ENTRY_BYTES).contains(&codec::encoded_len(event)));
}

#[test]
fn a_list_that_flaps_is_recorded_seldom_and_its_last_form_always() {
    let (mut discoverer, mut log, mut recorded) = (command_source(), MemoryLog::default(), 0);
    for second in 0..=3610 {
        let (now, names) = (Span::from_secs(second), if second < 3600 { format!("a{second}") } else { "z".into() });
        discoverer.fetched(listing(&names), now);
        if let command @ Some(_) = discoverer.take_command(&log.state, now) {
            record(&mut discoverer, &mut log, command);
            recorded += 1;
        }
    }
    assert_eq!(recorded, Rate::QUICK.most_in(Span::from_secs(3600)));
    assert_eq!(log.state.roster().names.as_ref(), Some(listing("z").names()));
}
