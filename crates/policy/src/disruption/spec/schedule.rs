//! A period that recurs by a cron schedule.

use croner::{
    Cron,
    parser::{CronParser, FixedTimeRule, Seconds},
};
use jiff::Timestamp;
use jiff1::{ZonedDateTime, tz::TimeZone};
use nodekeep_api::Duration;

/// The start of the searches whose result must not depend on the current time. It is 2028-01-01, in a leap year.
pub(crate) const SOME_YEAR: Timestamp = Timestamp::constant(1_830_297_600, 0);

/// A schedule is open for `length` after each time that its cron expression matches.
pub(crate) struct Schedule {
    cron: Cron,
    zone: TimeZone,
    length: Duration,
}

impl Schedule {
    /// An error begins with the name of the field at fault.
    pub(crate) fn new(cron: &str, length: Duration, zone: Option<&str>) -> Result<Self, String> {
        if cron.contains("TZ=") {
            return Err("schedule: write the time zone in timeZone instead".into());
        }
        if length.get().is_zero() {
            return Err("duration: write one above zero".into());
        }
        // When the clocks change, a fixed time that is skipped comes right after the gap, and one that repeats comes
        // once.
        let parser = CronParser::builder().seconds(Seconds::Disallowed).fixed_time_rule(FixedTimeRule::NoWildcard);
        let parsed = parser.sloppy_ranges(true).build().parse(cron);
        let zone = zone.filter(|name| !name.is_empty()).map_or(Ok(TimeZone::UTC), |name| {
            // The plugin and the controller must agree, whatever rules their machines have installed.
            let known = jiff1::tz::TimeZoneDatabase::bundled().get(name).ok().filter(|zone| !zone.is_unknown());
            known.ok_or_else(|| {
                format!("timeZone: {name:?} is not a known time zone: write a name such as Europe/Berlin")
            })
        })?;
        let advice = "write five fields, such as \"0 9 * * mon-fri\", with no range that wraps";
        let schedule =
            Self { cron: parsed.map_err(|error| format!("schedule: {cron:?}: {advice} ({error})"))?, zone, length };
        schedule.next_opening(SOME_YEAR).ok_or_else(|| format!("schedule: {cron:?} never fires"))?;
        Ok(schedule)
    }

    /// When the current period ends, if the schedule is open at `now`. The next period may have begun by then.
    pub(crate) fn open_until(&self, now: Timestamp) -> Option<Timestamp> {
        let opened = self.cron.find_previous_occurrence(&self.local(now)?, true).ok()?;
        Some(self.length.after(instant(&opened)?)).filter(|end| *end > now)
    }

    pub(crate) fn next_opening(&self, now: Timestamp) -> Option<Timestamp> {
        instant(&self.cron.find_next_occurrence(&self.local(now)?, false).ok()?)
    }

    /// The next time at which the schedule may open or close.
    pub(crate) fn changes_at(&self, now: Timestamp) -> Option<Timestamp> {
        self.open_until(now).or_else(|| self.next_opening(now))
    }

    fn local(&self, time: Timestamp) -> Option<ZonedDateTime> {
        Some(jiff1::Timestamp::from_second(time.as_second()).ok()?.to_zoned_datetime(self.zone.clone()))
    }
}

fn instant(time: &ZonedDateTime) -> Option<Timestamp> {
    Timestamp::from_second(time.timestamp().as_second()).ok()
}
