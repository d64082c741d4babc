use super::*;
use crate::{codec, redo};

fn number(text: &str) -> Decimal {
    text.parse().unwrap()
}

fn total(terms: &[&str]) -> Total {
    let mut total = Total::default();
    terms.iter().for_each(|term| total.add_number(&number(term)));
    total
}

fn deviation(terms: &[&str]) -> Option<Decimal> {
    let mut squares = Total::default();
    terms.iter().for_each(|term| squares.add_product(number(term), number(term)));
    let count = Some(terms.len() as u64).filter(|count| *count > 1)?;
    Total::deviation(count, count - 1, &total(terms), &squares)
}

fn random(rng: &mut fastrand::Rng, digits: usize, scale: u32) -> Decimal {
    let limit = POWERS_OF_TEN[rng.usize(..=digits)];
    Decimal::new(rng.i128(1 - limit..limit), rng.u32(..=scale)).unwrap()
}

#[test]
fn text_is_read_in_every_spelling_and_written_plainly() {
    for (text, plain) in [
        ("4261.48000000", "4261.48"),
        ("-.50", "-0.5"),
        ("+7.", "7"),
        ("-0.000", "0"),
        ("1200", "1200"),
        ("1.2e-7", "0.00000012"),
        ("12E+3", "12000"),
        ("0e999999999999999999999", "0"),
        ("9223372036854775809", "9223372036854775809"),
        ("1.000000000000000000000000000000000000000000000", "1"),
    ] {
        assert_eq!(number(text).to_string(), plain);
    }
    for text in ["", "-", ".", "1..0", "1.0.", "1e", "e1", "NaN", "inf", "1 ", "--1", "1,5", "0x10"] {
        assert_eq!(text.parse::<Decimal>(), Err(DecimalError::Invalid), "{text}");
    }
    for text in ["1e38", "1e999999999999999999999", &"9".repeat(39), &format!("{}.5", "9".repeat(38))] {
        assert_eq!(text.parse::<Decimal>(), Err(DecimalError::Overflow), "{text}");
    }
    assert_eq!(number("-1e-255").to_string().len(), 258);
    assert_eq!(format!("{:>7.2}|{:.1}", number("-3"), number("2.25")), "  -3.00|2.3");
}

#[test]
fn quotients_are_exact_or_have_19_digits() {
    for (dividend, divisor, quotient) in [
        ("5", "3", "1.666666666666666667"),
        ("-1", "3", "-0.3333333333333333333"),
        ("1e-30", "3", "3.333333333333333333e-31"),
        ("1e30", "3", "333333333333333333333333333333"),
        ("2e37", "0.3", "66666666666666666666666666666666666667"),
        ("12345678901234567891", "2", "6172839450617283945.5"),
        ("99999999999999999999999999999999999997", "2", "49999999999999999999999999999999999998"),
        ("10", "0.001", "10000"),
        ("0", "7", "0"),
    ] {
        assert_eq!(number(dividend).checked_div(number(divisor)), Some(number(quotient)), "{dividend} / {divisor}");
    }
    assert_eq!(Decimal::ONE.checked_div(Decimal::ZERO), None);
    assert_eq!(number("1e37").checked_div(number("0.03")), None);
}

#[test]
fn overflow_is_reported() {
    assert_eq!(number("9e37").checked_add(number("1e37")), None);
    assert_eq!(number("1e19").checked_mul(number("1e19")), None);
    assert_eq!(number("5e37").checked_mul(number("0.2")), Some(number("1e37")));
}

#[test]
fn rounding_goes_the_stated_way() {
    assert_eq!(number("-2.5").round(0), number("-3"));
    assert_eq!(number("0.995").round(2), Decimal::ONE);
    assert_eq!([number("-1e-60").floor(), number("-1e-60").ceil()], [-Decimal::ONE, Decimal::ZERO]);
    assert_eq!([number("2.1").ceil(), number("-2.9").trunc()], [number("3"), number("-2")]);
    assert_eq!(number("1e30").checked_rem(number("7e-60")), Some(number("1e-60")));
}

#[test]
fn arithmetic_agrees_with_scaled_integers() {
    let mut rng = fastrand::Rng::with_seed(1);
    for _ in 0..5_000 {
        let (left, right) = (random(&mut rng, 17, 20), random(&mut rng, 17, 20));
        let scaled = |number: Decimal| number.mantissa() * POWERS_OF_TEN[20 - number.scale() as usize];
        assert_eq!(left.cmp(&right), scaled(left).cmp(&scaled(right)));
        assert_eq!(left.checked_sub(right), Decimal::new(scaled(left) - scaled(right), 20));
        assert_eq!(left.checked_rem(right), scaled(left).checked_rem(scaled(right)).and_then(|n| Decimal::new(n, 20)));
        if !right.is_zero() {
            assert_eq!(left.checked_mul(right).unwrap().checked_div(right), Some(left));
            let nearly = left.to_f64() / right.to_f64();
            assert!((left.checked_div(right).unwrap().to_f64() - nearly).abs() <= nearly.abs() * 1e-15);
        }
    }
}

#[test]
fn every_form_reads_back() {
    let mut rng = fastrand::Rng::with_seed(2);
    for _ in 0..5_000 {
        let value = random(&mut rng, 38, 45);
        let mut total = Total::product(value, value);
        total.add_number(&-value);
        assert_eq!(number(&value.to_string()), value);
        assert_eq!(codec::decode(&codec::encode(&(value, 7_u8))), Ok((value, 7_u8)));
        assert_eq!(serde_json::from_str::<Decimal>(&value.to_string()).unwrap(), value);
        assert_eq!(serde_json::from_str::<Decimal>(&serde_json::to_string(&value).unwrap()).unwrap(), value);
        assert_eq!(format!("{:?}", codec::decode::<Total>(&codec::encode(&total)).unwrap()), format!("{total:?}"));
    }
    assert_eq!(codec::encode(&number("123.45")).len(), 3);
}

#[test]
fn wide_totals_hold_products_of_18_decimals() {
    let (price, quantity) = (number("98765.123456789012345678"), number("1234567.000000000000000001"));
    let mut turnover = Total::product(price, quantity);
    turnover.add_product(price, quantity);
    assert_eq!(turnover.checked_div(&Total::product(quantity, 2.into())), Some(price));
}

#[test]
fn deviations_lose_nothing_to_a_large_mean() {
    assert_eq!(deviation(&["1000000000000.1", "1000000000000.2", "1000000000000.3"]), Some(number("0.1")));
    assert_eq!(deviation(&["1", "3"]), Some(number("1.414213562373095049")));
    assert_eq!(deviation(&["1", "2"]), Some(number("0.7071067811865475244")));
    assert_eq!(deviation(&["4", "4"]), Some(Decimal::ZERO));
    assert_eq!(deviation(&["4"]), None);
    assert_eq!(deviation(&["12000000", "5.551115123125783e-17"]), Some(number("8485281.374238570293")));
    assert_eq!(deviation(&["9e37", "1e-255"]), Some(number("63639610306789277196075992589436413536")));
    assert_eq!(deviation(&["1e-255", "2e-255", "3e-255"]), Some(number("1e-255")));
    assert_eq!(deviation(&["9e37", "-9e37"]), None);
}

#[test]
fn a_float_becomes_its_shortest_decimal() {
    let decimals =
        [0.1, -1e21, f64::NAN, f64::INFINITY, 1e300].map(|float| Decimal::from_f64(float).map(|it| it.to_string()));
    assert_eq!(
        decimals.each_ref().map(Option::as_deref),
        [Some("0.1"), Some("-1000000000000000000000"), None, None, None]
    );
}

#[test]
fn surplus_fraction_digits_are_rounded_half_to_even() {
    let ones = "1".repeat(37);
    for (text, rounded) in [
        ("1e-256", "0"),
        ("-5e-256", "0"),
        ("5.1e-256", "1e-255"),
        ("15e-256", "2e-255"),
        ("7e-999999999999999999999", "0"),
        (&format!("{ones}.25"), &format!("{ones}.2")),
        (&format!("-{ones}.35"), &format!("-{ones}.4")),
        (&format!("{ones}.25000000000000000000000000000000000000000000000001"), &format!("{ones}.3")),
        (&format!("{ones}1.49"), &format!("{ones}1")),
        (&format!("0.{}", "9".repeat(1000)), "1"),
    ] {
        assert_eq!(number(text).to_string(), number(rounded).to_string(), "{text}");
    }
    assert_eq!(number("1e30").checked_add(number("1e-30")), Some(number("1e30")));
    assert_eq!(number("1e37").checked_sub(number("1e-255")), Some(number("1e37")));
    assert_eq!(number("1e-200").checked_mul(number("1e-200")), Some(Decimal::ZERO));
    assert_eq!(number("2e-254").checked_div(3.into()), Some(number("7e-255")));
    assert_eq!(Decimal::new(i128::MIN, 1), Some(number("-17014118346046923173168730371588410573")));
    let third = number(&format!("0.{}", "3".repeat(38)));
    assert_eq!(third.checked_mul(third), Some(number(&format!("0.{}", "1".repeat(38)))));
    assert_eq!(Decimal::from_f64(f64::MIN_POSITIVE), Some(Decimal::ZERO));
}

#[test]
fn a_total_is_rounded_once() {
    assert_eq!(total(&["9e37", "1e-255", "9e37", "-9e37", "-9e37"]).to_decimal(), Some(number("1e-255")));
    assert_eq!(total(&["2e37", "0.5"]).to_decimal(), Some(number("2e37")));
    assert_eq!(total(&["2e37", "0.5", "1e-255"]).to_decimal(), number("2e37").checked_add(Decimal::ONE));
    assert_eq!(total(&["9e37", "1e-255", "1e37"]).to_decimal(), None);
    assert_eq!(total(&["-9e37", "1e-255", "-9e37"]).checked_div(&total(&["3"])), Some(number("-6e37")));
    assert_eq!(total(&["1"]).checked_div(&total(&["1e37", "1e-255", "-1e37", "-1e-255"])), None);
}

#[test]
fn any_terms_cancel_exactly_in_any_order_and_grouping() {
    let mut rng = fastrand::Rng::with_seed(11);
    for _ in 0..300 {
        let finest = [5, 40, 255][rng.usize(..3)];
        let [kept, divisor] = [(); 2].map(|()| random(&mut rng, 38, finest));
        let mut terms = vec![(kept, Decimal::ONE)];
        for _ in 0..6 {
            let factor = [random(&mut rng, 38, finest), Decimal::ONE][rng.usize(..2)];
            let term = random(&mut rng, 38, finest);
            terms.extend([(term, factor), (-term, factor)]);
        }
        rng.shuffle(&mut terms);
        let mut parts: [Total; 3] = Default::default();
        for (term, factor) in terms {
            let part = &mut parts[rng.usize(..3)];
            if factor == Decimal::ONE { part.add_number(&term) } else { part.add_product(term, factor) }
        }
        let mut total = Total::default();
        let stored: [Total; 3] = codec::decode(&codec::encode(&parts)).unwrap();
        stored.iter().for_each(|part| total.add(part));
        assert_eq!(total.to_decimal(), Some(kept));
        assert_eq!(total.checked_div(&divisor.into()), kept.checked_div(divisor), "{kept} / {divisor}");
    }
}

#[test]
fn what_overflowed_in_format_1_does_so_again_in_a_redo() {
    let outcomes = || {
        [
            "1e-256".parse::<Decimal>().is_ok(),
            number("1e30").checked_add(number("1e-30")).is_some(),
            number("1e-200").checked_mul(number("1e-200")).is_some(),
            number("2e-254").checked_div(3.into()).is_some(),
            !total(&["1e37", "-1e37", "1e-40"]).overflows_in_redo(3),
            !total(&["1e-60", "1e37"]).overflows_in_redo(2),
        ]
    };
    assert_eq!((outcomes(), redo::scope(true, outcomes)), ([true; 6], [false; 6]));
    redo::scope(true, || {
        assert_eq!(Decimal::ONE.checked_div(3.into()), Some(number("0.3333333333333333333")));
        assert!(!total(&["1e37", "1e-30"]).overflows_in_redo(2));
    });
}
