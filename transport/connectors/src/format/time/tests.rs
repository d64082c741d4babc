use super::*;

fn read_with(settings: &TimeSettings, sample: &[&str]) -> Result<String, String> {
    let sample: Vec<String> = sample.iter().map(|text| text.to_string()).collect();
    let order = crate::format::detect::date_order(None, settings, "t.csv", &sample, true);
    let parser = TimeParser::new(settings, order.map_err(|error| error.to_string())?);
    parser.parse(&sample[0]).map(|located| located.time.to_string())
}

fn read(sample: &[&str]) -> Result<String, String> {
    read_with(&TimeSettings::new(), sample)
}

#[test]
fn vendors_spellings_give_one_instant() {
    for text in [
        "2025-03-13T14:05:09Z",
        "2025-03-13 14:05:09",
        "2025-03-13D14:05:09.000000000",
        "2025/3/13 14:05:09",
        "2025.03.13 14:05:09.000",
        "20250313 140509",
        "20250313 140509000",
        "20250313T140509Z",
        "20250313-14:05:09",
        "20250313140509",
        "20250313140509000",
        "2025-03-13T19:35:09+05:30",
        "2025-03-13 09:05:09 -0500 EST",
        "2025-03-13 15:05:09+01",
        "2025-03-13T15:05:09+01:00[Europe/Paris]",
        "2025-03-13 14:05:09 UTC",
        "13.03.2025 17:05:09 GMT+0300",
        "3/13/2025 2:05:09\u{202f}PM",
        "3/13/25 14:05:09",
        "13 Mar 2025 14:05:09",
        "13-MAR-25 14.05.09",
        "Thu, 13 Mar 2025 14:05:09 GMT",
        "March 13, 2025, 2:05:09 pm",
        "13/Mar/2025:14:05:09 +0000",
        " 1741874709 ",
        "1741874709000",
        "1741874709000000",
        "1741874709000000000",
        "1.741874709E9",
    ] {
        assert_eq!(read(&[text]).as_deref(), Ok("2025-03-13T14:05:09Z"), "{text}");
    }
}

#[test]
fn fractions_are_kept_to_the_nanosecond() {
    for text in
        ["1741874709.123456789", "1741874709,123456789", "1741874709123.456789", "2025-03-13 14:05:09,1234567891"]
    {
        assert_eq!(read(&[text]).as_deref(), Ok("2025-03-13T14:05:09.123456789Z"), "{text}");
    }
}

#[test]
fn what_is_no_time_is_refused_with_the_setting_that_would_help() {
    for text in ["2025-02-30", "2025-03-13 25:00:00", "2025-03-13 14:05:09 EST", "20250313 34200", "14:05:09", "x", ""]
    {
        assert!(read(&[text]).unwrap_err().contains("time_format"), "{text}");
    }
    for text in ["0", "45729.5", "20250313", "-1741874709"] {
        assert!(read(&[text]).unwrap_err().contains("time_unit"), "{text}");
    }
    for text in ["99999999999", "9999-01-01", "1e30"] {
        assert_eq!(read(&[text]).unwrap_err(), OUT_OF_RANGE, "{text}");
    }
}

#[test]
fn the_first_rows_tell_day_from_month() {
    assert_eq!(read(&["03/04/2025", "13/04/2025"]).as_deref(), Ok("2025-04-03T00:00:00Z"));
    assert_eq!(read(&["03/04/2025", "03/14/2025"]).as_deref(), Ok("2025-03-04T00:00:00Z"));
    assert_eq!(read(&["03/03/2025"]).as_deref(), Ok("2025-03-03T00:00:00Z"));
    assert!(read(&["03.04.2025 10:00"]).unwrap_err().contains("time_format to \"%d.%m.%Y %H:%M\""));
    assert!(read(&["13/04/2025", "04/13/2025"]).unwrap_err().contains("time_format"));
    assert!(read(&["25/03/13"]).unwrap_err().contains("time_format"));
}

#[test]
fn settings_are_obeyed() {
    let new_york = TimeSettings::new().zone("America/New_York".parse().unwrap());
    assert_eq!(read_with(&new_york, &["2025-07-01 12:00"]).as_deref(), Ok("2025-07-01T16:00:00Z"));
    assert_eq!(read_with(&new_york, &["2025-07-01 12:00Z"]).as_deref(), Ok("2025-07-01T12:00:00Z"));
    let serials = new_york.clone().unit(TimeUnit::Spreadsheet);
    assert_eq!(read_with(&serials, &["45719.4166666667"]).as_deref(), Ok("2025-03-03T15:00:00Z"));
    assert_eq!(read_with(&new_york.format("%y%m%d"), &["250303"]).as_deref(), Ok("2025-03-03T05:00:00Z"));
    let millis = TimeSettings::new().unit(TimeUnit::Milliseconds);
    assert_eq!(read_with(&millis, &["-1"]).as_deref(), Ok("1969-12-31T23:59:59.999Z"));
    for pattern in ["dd/mm/yyyy", "%H:%M", "%"] {
        assert!(TimeSettings::new().format(pattern).check().is_err(), "{pattern}");
    }
}

#[test]
fn twelve_digits_that_spell_a_minute_are_not_taken_for_milliseconds() {
    assert!(read(&["202503131405", "202503131406"]).unwrap_err().contains("set time_format to \"%Y%m%d%H%M\""));
    assert!(read(&["250313140509"]).unwrap_err().contains("set time_format to \"%y%m%d%H%M%S\""));
    let by_pattern = read_with(&TimeSettings::new().format("%Y%m%d%H%M"), &["202503131405"]);
    assert_eq!(by_pattern.unwrap(), "2025-03-13T14:05:00Z");
    assert!(read(&["202503131405", "202503131499"]).unwrap().starts_with("1976-"));
}
