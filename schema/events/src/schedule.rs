//! The times that cron expressions name. The zones' rules are built in, so every host finds the same times.

use croner::{
    Cron,
    parser::{CronParser, FixedTimeRule},
};
use jiff::{
    ZonedDateTime,
    tz::{TimeZone, TimeZoneDatabase},
};

use crate::{Timestamp, job::Periodic};

const LONGEST_EXPRESSION: usize = 512;
/// Nomad's range. It also ends the search for a date that never comes.
const EVERY_YEAR: &str = "1970-2099";
const LONG_NAMES: &str = "JANUARY FEBRUARY MARCH APRIL JUNE JULY AUGUST SEPTEMBER OCTOBER NOVEMBER DECEMBER \
                          SUNDAY MONDAY TUESDAY WEDNESDAY THURSDAY FRIDAY SATURDAY";

/// Each reads as the end of a sentence about the text.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum InvalidSchedule {
    #[error("is not a cron expression: {0}")]
    Cron(String),
    #[error("is not a time zone: write a name such as \"UTC\" or \"Europe/Berlin\"")]
    Zone,
}

#[derive(Debug, Clone)]
pub struct Schedule {
    crons: Vec<Cron>,
    zone: TimeZone,
}

impl Schedule {
    pub fn new(periodic: &Periodic) -> Result<Self, InvalidSchedule> {
        let crons = periodic.crons.iter().map(|text| cron(text)).collect::<Result<_, _>>()?;
        Ok(Self { crons, zone: zone(&periodic.time_zone)? })
    }

    pub fn check_cron(text: &str) -> Result<(), InvalidSchedule> {
        cron(text).map(drop)
    }

    pub fn check_zone(name: &str) -> Result<(), InvalidSchedule> {
        zone(name).map(drop)
    }

    /// `None` if no time is left.
    pub fn first_after(&self, time: Timestamp) -> Option<Timestamp> {
        let start = self.local(time)?;
        self.crons.iter().filter_map(|cron| instant(&cron.find_next_occurrence(&start, false).ok()?)).min()
    }

    /// It may be `time` itself.
    pub fn last_until(&self, time: Timestamp) -> Option<Timestamp> {
        let start = self.local(time)?;
        self.crons.iter().filter_map(|cron| instant(&cron.find_previous_occurrence(&start, true).ok()?)).max()
    }

    fn local(&self, time: Timestamp) -> Option<ZonedDateTime> {
        Some(jiff::Timestamp::from_second(time.unix_seconds()).ok()?.to_zoned_datetime(self.zone.clone()))
    }
}

fn instant(local: &ZonedDateTime) -> Option<Timestamp> {
    local.timestamp().as_nanosecond().try_into().ok().map(Timestamp::from_unix_nanos)
}

fn zone(name: &str) -> Result<TimeZone, InvalidSchedule> {
    TimeZoneDatabase::bundled().get(name).map_err(|_| InvalidSchedule::Zone)
}

/// In Nomad's syntax a sixth field is the year, and only a seventh adds seconds, at the front.
fn cron(text: &str) -> Result<Cron, InvalidSchedule> {
    if text.len() > LONGEST_EXPRESSION || !text.is_ascii() {
        return Err(InvalidSchedule::Cron(format!("it must be at most {LONGEST_EXPRESSION} ASCII characters")));
    }
    let shorten = |text: String, name: &str| text.replace(name, &name[..3]);
    let text = LONG_NAMES.split(' ').fold(text.to_ascii_uppercase(), shorten);
    let mut fields: Vec<_> = text.split_whitespace().map(|field| if field == "?" { "*" } else { field }).collect();
    match fields.len() {
        1 if text.contains('@') => {}
        count @ 5..=7 => {
            if count < 7 {
                fields.insert(0, "0");
            }
            fields.resize(7, "*");
            if fields[6] == "*" {
                fields[6] = EVERY_YEAR;
            }
        }
        count => {
            let problem = format!("it needs 5 to 7 fields or a name such as @daily, and has {count}");
            return Err(InvalidSchedule::Cron(problem));
        }
    }
    let parser = CronParser::builder().sloppy_ranges(true).fixed_time_rule(FixedTimeRule::NoWildcard).build();
    parser.parse(&fields.join(" ")).map_err(|error| InvalidSchedule::Cron(error.to_string()))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn schedule(crons: &str, zone: &str) -> Schedule {
        let crons = crons.split(';').map(str::to_owned).collect();
        Schedule::new(&Periodic { enabled: true, crons, time_zone: zone.to_owned(), prohibit_overlap: false }).unwrap()
    }

    /// The next three, in UTC.
    fn times(crons: &str, zone: &str, after: &str) -> String {
        let (schedule, start) = (schedule(crons, zone), after.parse().unwrap());
        let times = std::iter::successors(schedule.first_after(start), |time| schedule.first_after(*time)).take(3);
        let times = times.inspect(|time| assert_eq!(schedule.last_until(*time), Some(*time), "{crons}"));
        times.map(|time| time.to_string()[2..19].to_owned()).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn expressions_read_as_in_nomad() {
        for (crons, expected) in [
            ("*/15 * * * * *", "27-01-15T08:15:00 27-01-15T08:30:00 27-01-15T08:45:00"),
            ("*/15 * * * * * *", "27-01-15T08:00:15 27-01-15T08:00:30 27-01-15T08:00:45"),
            ("5/20 * ? * ?", "27-01-15T08:05:00 27-01-15T08:25:00 27-01-15T08:45:00"),
            ("@daily; 0 12 * * *", "27-01-15T12:00:00 27-01-16T00:00:00 27-01-16T12:00:00"),
            ("@weekly", "27-01-17T00:00:00 27-01-24T00:00:00 27-01-31T00:00:00"),
            ("0 0 L * *", "27-01-31T00:00:00 27-02-28T00:00:00 27-03-31T00:00:00"),
            ("0 0 LW * *", "27-01-29T00:00:00 27-02-26T00:00:00 27-03-31T00:00:00"),
            ("0 0 * * 5L", "27-01-29T00:00:00 27-02-26T00:00:00 27-03-26T00:00:00"),
            ("0 0 * february Monday#2", "27-02-08T00:00:00 28-02-14T00:00:00 29-02-12T00:00:00"),
            ("0 0 16 * 7", "27-01-16T00:00:00 27-01-17T00:00:00 27-01-24T00:00:00"),
            ("0 0 1 1 * 2030", "30-01-01T00:00:00"),
            ("0 0 30 2 *", ""),
        ] {
            assert_eq!(times(crons, "UTC", "2027-01-15T08:00:00.5Z"), expected, "{crons}");
        }
        for bad in ["", "* * * *", "* * * * * * * *", "60 * * * *", "*/0 * * * *", "@often", "@reboot", "é * * * *"] {
            assert!(Schedule::check_cron(bad).is_err(), "{bad}");
        }
        assert_eq!(Schedule::check_zone("Mars/Olympus"), Err(InvalidSchedule::Zone));
    }

    #[test]
    fn a_time_of_day_comes_once_on_the_days_that_the_clocks_change() {
        let (spring, autumn) = ("2027-03-27T00:00:00Z", "2027-10-30T00:00:00Z");
        let berlin = |cron, after| times(cron, "Europe/Berlin", after);
        assert_eq!(berlin("30 2 * * *", spring), "27-03-27T01:30:00 27-03-28T01:00:00 27-03-29T00:30:00");
        assert_eq!(berlin("30 2 * * *", autumn), "27-10-30T00:30:00 27-10-31T00:30:00 27-11-01T01:30:00");
        // An interval keeps its pace through the hour that repeats.
        let hourly = berlin("30 * * * *", "2027-10-31T00:00:00Z");
        assert_eq!(hourly, "27-10-31T00:30:00 27-10-31T01:30:00 27-10-31T02:30:00");
    }
}
