//! Parses the value of `--at`.

use jiff::{Timestamp, civil::Date, tz::TimeZone};

pub(crate) fn parse(text: &str) -> Result<Timestamp, String> {
    time(text, Timestamp::now())
}

fn time(text: &str, now: Timestamp) -> Result<Timestamp, String> {
    const FORMS: &str = "write a time with its UTC offset, such as 2027-01-04T09:00:00Z, a date, such as 2027-01-04, \
                         or a time from now, such as +22d";
    if let Some(length) = text.strip_prefix('+') {
        let later = length.parse::<nodekeep_api::Duration>().map_err(|error| error.to_string())?.after(now);
        return if later == Timestamp::MAX {
            Err("that time is too far away: write a nearer one".into())
        } else {
            Ok(later)
        };
    }
    if let Ok(date) = Date::strptime("%Y-%m-%d", text)
        && date.to_string() == text
    {
        return date.to_zoned(TimeZone::UTC).map(|start| start.timestamp()).map_err(|_| FORMS.into());
    }
    text.parse().map_err(|_| FORMS.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn at_takes_a_time_a_date_or_a_time_from_now() {
        let now = "2027-01-01T10:00:00Z".parse().unwrap();
        for (text, expected) in [
            ("2027-01-04T09:00:00+01:00", "2027-01-04T08:00:00Z"),
            ("2027-01-04", "2027-01-04T00:00:00Z"),
            ("+22d", "2027-01-23T10:00:00Z"),
            ("+1h30m", "2027-01-01T11:30:00Z"),
        ] {
            assert_eq!(time(text, now).unwrap().to_string(), expected);
        }
        for unclear in ["2027-01-04T09:00:00", "04/01/2027", "27-01-04", "2027-02-30", "22d", "+22", "+9999999d", ""] {
            assert!(time(unclear, now).is_err(), "{unclear}");
        }
    }
}
