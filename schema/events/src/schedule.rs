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

/// The values that a field runs through before it begins again.
struct Cycle {
    first: u8,
    length: u8,
    names: &'static str,
}

/// From seconds to the day of the week.
const CYCLES: [Cycle; 6] = [
    Cycle { first: 0, length: 60, names: "" },
    Cycle { first: 0, length: 60, names: "" },
    Cycle { first: 0, length: 24, names: "" },
    Cycle { first: 1, length: 31, names: "" },
    Cycle { first: 1, length: 12, names: "JAN FEB MAR APR MAY JUN JUL AUG SEP OCT NOV DEC" },
    Cycle { first: 0, length: 7, names: "SUN MON TUE WED THU FRI SAT SUN" },
];

impl Cycle {
    /// Counts from zero. Sunday is also the eighth day.
    fn place(&self, text: &str) -> Option<usize> {
        let names = || self.names.split_whitespace();
        let numbered = || Some(usize::from(text.parse::<u8>().ok()?.checked_sub(self.first)?));
        let place = names().position(|name| name == text).or_else(numbered)?;
        (place < names().count().max(self.length.into())).then_some(place)
    }

    /// A range that runs past the cycle's end, such as `22-2` or `FRI-MON/2`, as a list. `None` for anything else.
    fn unwrapped(&self, part: &str) -> Option<String> {
        let (range, step) = part.split_once('/').unwrap_or((part, "1"));
        let ((from, to), length) = (range.split_once('-')?, usize::from(self.length));
        let (from, to, step) =
            (self.place(from)?, self.place(to)?, step.parse::<usize>().ok().filter(|step| *step > 0)?);
        let values = (from..=to + length).step_by(step).map(|place| place % length + usize::from(self.first));
        (from > to).then(|| values.map(|value| value.to_string()).collect::<Vec<_>>().join(","))
    }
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
    let mut fields: Vec<_> = fields.into_iter().map(str::to_owned).collect();
    for (field, cycle) in fields.iter_mut().zip(&CYCLES) {
        let parts = field.split(',').map(|part| cycle.unwrapped(part).unwrap_or_else(|| part.to_owned()));
        *field = parts.collect::<Vec<_>>().join(",");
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
            ("0 23-1 * * *", "27-01-15T23:00:00 27-01-16T00:00:00 27-01-16T01:00:00"),
            ("50-10/7,30 9 * * *", "27-01-15T09:04:00 27-01-15T09:30:00 27-01-15T09:50:00"),
            ("0 0 31-1 * *", "27-01-31T00:00:00 27-02-01T00:00:00 27-03-01T00:00:00"),
            ("0 0 1 DEC-2 *", "27-02-01T00:00:00 27-12-01T00:00:00 28-01-01T00:00:00"),
            ("0 0 * * sat-mon", "27-01-16T00:00:00 27-01-17T00:00:00 27-01-18T00:00:00"),
            ("0 0 * * 6-0", "27-01-16T00:00:00 27-01-17T00:00:00 27-01-23T00:00:00"),
            ("0 0 * * 7-1", "27-01-17T00:00:00 27-01-18T00:00:00 27-01-24T00:00:00"),
        ] {
            assert_eq!(times(crons, "UTC", "2027-01-15T08:00:00.5Z"), expected, "{crons}");
        }
        for bad in ["", "* * * *", "* * * * * * * *", "60 * * * *", "*/0 * * * *", "@often", "@reboot", "é * * * *"] {
            assert!(Schedule::check_cron(bad).is_err(), "{bad}");
        }
        for bad in ["0 24-2 * * *", "0 22-2/0 * * *", "0 0 5-0 * *", "0 0 * * 8-1", "0 0 1 1 * 2031-2030"] {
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
